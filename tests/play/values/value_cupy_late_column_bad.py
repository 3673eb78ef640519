"""An H200 prints: meant 8.0, got 2.0"""
import cupy as cp

SPIN = "long long t = clock64(); while (clock64() - t < 60000000) {}"  # about 30 ms
slow = cp.RawKernel('extern "C" __global__ void slow() {' + SPIN + "}", "slow")
slow((1,), (1,), ())  # loads the kernel
cp.cuda.Device().synchronize()
a, b = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)
m = cp.zeros((300, 200), "float16")
m[:, 77].fill(1)
m.fill(1)
cp.cuda.Device().synchronize()
with a:
    slow((1,), (1,), ())
    m[:, 77].fill(2)
with b:
    m.fill(8)
cp.cuda.Device().synchronize()
print("meant 8.0, got", float(m[150, 77]))
