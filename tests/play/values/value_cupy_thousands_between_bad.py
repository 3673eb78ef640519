"""An H200 prints: meant 4.0, got 5.0"""
import cupy as cp
import cupyx

SPIN = "long long t = clock64(); while (clock64() - t < 60000000) {}"  # about 30 ms
slow = cp.RawKernel('extern "C" __global__ void slow() {' + SPIN + "}", "slow")
slow((1,), (1,), ())  # loads the kernel
cp.cuda.Device().synchronize()
host, x = cupyx.empty_pinned(512, "float32"), cp.zeros(512, "float32")
scratch = cupyx.zeros_pinned(4000, "float32")
host[:] = 4
s = cp.cuda.Stream(non_blocking=True)
cp.cuda.Device().synchronize()
with s:
    slow((1,), (1,), ())
    x.set(host, stream=s)
for i in range(4000):
    scratch[i] = i
host.fill(5)
s.synchronize()
print("meant 4.0, got", float(x[0]))
