"""An H200 prints: meant 9.0, got 3.0"""
import cupy as cp
import cupyx
import numpy as np

SPIN = "long long t = clock64(); while (clock64() - t < 60000000) {}"  # about 30 ms
slow = cp.RawKernel('extern "C" __global__ void slow() {' + SPIN + "}", "slow")
slow((1,), (1,), ())  # loads the kernel
cp.cuda.Device().synchronize()
host, x = cupyx.zeros_pinned(1024, "float32"), cp.full(1024, 3, "float32")
ones = np.ones(1024, "float32")
slow((1,), (1,), ())
x.get(out=host, blocking=False)
np.multiply(ones, 9, out=host)
cp.cuda.Device().synchronize()
print("meant 9.0, got", float(host[100]))
