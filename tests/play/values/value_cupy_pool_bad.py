"""An H200 prints: meant 11.0, got 13.0"""
import cupy as cp

SPIN = "long long t = clock64(); while (clock64() - t < 60000000) {}"  # about 30 ms
slow = cp.RawKernel('extern "C" __global__ void slow() {' + SPIN + "}", "slow")
slow((1,), (1,), ())  # loads the kernel
cp.cuda.Device().synchronize()
side = cp.cuda.Stream(non_blocking=True)
out, x = cp.zeros(8192, "float32"), cp.full(8192, 11, "float32")
cp.add(x, 0, out=out)
cp.cuda.Device().synchronize()
with side:
    slow((1,), (1,), ())
    cp.add(x, 0, out=out)
del x
y = cp.full(8192, 13, "float32")
cp.cuda.Device().synchronize()
print("meant 11.0, got", float(out[5]))
