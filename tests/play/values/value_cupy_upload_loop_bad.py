"""An H200 prints: meant 1.5, got 4.5"""
import cupy as cp
import cupyx

SPIN = "long long t = clock64(); while (clock64() - t < 60000000) {}"  # about 30 ms
slow = cp.RawKernel('extern "C" __global__ void slow() {' + SPIN + "}", "slow")
slow((1,), (1,), ())  # loads the kernel
cp.cuda.Device().synchronize()
host, x = cupyx.empty_pinned(2000, "float64"), cp.zeros(2000, "float64")
host[:] = 1.5
s = cp.cuda.Stream(non_blocking=True)
cp.cuda.Device().synchronize()
with s:
    slow((1,), (1,), ())
    x.set(host, stream=s)
for i in range(1900, 2000):
    host[i] = 4.5
s.synchronize()
print("meant 1.5, got", float(x[1950]))
