"""An H200 prints: meant 10, got 15"""
import cupy as cp
import cupyx

SPIN = "long long t = clock64(); while (clock64() - t < 60000000) {}"  # about 30 ms
slow = cp.RawKernel('extern "C" __global__ void slow() {' + SPIN + "}", "slow")
slow((1,), (1,), ())  # loads the kernel
cp.cuda.Device().synchronize()
host, x = cupyx.empty_pinned(5000, "int64"), cp.zeros(5000, "int64")
host[:] = 10
s = cp.cuda.Stream(non_blocking=True)
cp.cuda.Device().synchronize()
with s:
    slow((1,), (1,), ())
    x.set(host, stream=s)
host += 5
s.synchronize()
print("meant 10, got", int(x[4321]))
