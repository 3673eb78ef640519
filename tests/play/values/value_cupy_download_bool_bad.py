"""An H200 prints: meant 1, got 0"""
import cupy as cp
import cupyx

SPIN = "long long t = clock64(); while (clock64() - t < 60000000) {}"  # about 30 ms
slow = cp.RawKernel('extern "C" __global__ void slow() {' + SPIN + "}", "slow")
slow((1,), (1,), ())  # loads the kernel
cp.cuda.Device().synchronize()
host = cupyx.zeros_pinned(100_000, "bool")
x = cp.arange(100_000) > 99_990
slow((1,), (1,), ())
x.get(out=host, blocking=False)
found = bool(host[99_995])
cp.cuda.Device().synchronize()
print("meant 1, got", int(found))
