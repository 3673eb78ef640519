"""An H200 prints: meant 6, got 250"""
import cupy as cp
import cupyx
import numpy as np

SPIN = "long long t = clock64(); while (clock64() - t < 60000000) {}"  # about 30 ms
slow = cp.RawKernel('extern "C" __global__ void slow() {' + SPIN + "}", "slow")
slow((1,), (1,), ())  # loads the kernel
cp.cuda.Device().synchronize()
host, x = cupyx.empty_pinned((64, 48), "uint8"), cp.full((64, 48), 6, "uint8")
host[:] = 6
host[50, 31] = 250
keep = np.zeros((64, 48), "uint8")
slow((1,), (1,), ())
x.get(out=host, blocking=False)
np.copyto(keep, host)
cp.cuda.Device().synchronize()
print("meant 6, got", int(keep[50, 31]))
