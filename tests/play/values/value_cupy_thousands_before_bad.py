"""An H200 prints: meant 9999, got 3000"""
import cupy as cp
import cupyx

SPIN = "long long t = clock64(); while (clock64() - t < 60000000) {}"  # about 30 ms
slow = cp.RawKernel('extern "C" __global__ void slow() {' + SPIN + "}", "slow")
slow((1,), (1,), ())  # loads the kernel
cp.cuda.Device().synchronize()
x, host = cp.zeros(256, "int32"), cupyx.zeros_pinned(256, "int32")
for _ in range(3000):
    x += 1
x.get(out=host)
x += 6999
slow((1,), (1,), ())
x.get(out=host, blocking=False)
seen = int(host[3])
cp.cuda.Device().synchronize()
print("meant 9999, got", seen)
