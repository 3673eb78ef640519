"""An H200 prints: meant 20, got 30"""
import cupy as cp
import numpy as np

SPIN = "long long t = clock64(); while (clock64() - t < 60000000) {}"  # about 30 ms
slow = cp.RawKernel('extern "C" __global__ void slow() {' + SPIN + "}", "slow")
slow((1,), (1,), ())  # loads the kernel
cp.cuda.Device().synchronize()
host = np.full(1 << 18, 20, "int16")
cp.cuda.runtime.hostRegister(host.ctypes.data, host.nbytes, 0)
x, s = cp.zeros(1 << 18, "int16"), cp.cuda.Stream(non_blocking=True)
cp.cuda.Device().synchronize()
with s:
    slow((1,), (1,), ())
    x.set(host, stream=s)
host[200_000:200_002] = 30
s.synchronize()
cp.cuda.runtime.hostUnregister(host.ctypes.data)
print("meant 20, got", int(x[200_001]))
