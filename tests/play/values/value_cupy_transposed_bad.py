"""An H200 prints: meant 64.0, got 1.0"""
import cupy as cp

SPIN = "long long t = clock64(); while (clock64() - t < 60000000) {}"  # about 30 ms
slow = cp.RawKernel('extern "C" __global__ void slow() {' + SPIN + "}", "slow")
slow((1,), (1,), ())  # loads the kernel
cp.cuda.Device().synchronize()
a, b = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)
m, out = cp.ones((100, 60), "float64"), cp.zeros((60, 100), "float64")
cp.add(m.T, 0, out=out)
m[90, 40:42].fill(1)
cp.cuda.Device().synchronize()
with a:
    slow((1,), (1,), ())
    m[90, 40:42].fill(64)
with b:
    cp.add(m.T, 0, out=out)
cp.cuda.Device().synchronize()
print("meant 64.0, got", float(out[41, 90]))
