"""An H200 prints: meant 1.0, got 2.0"""
import cupy as cp
import cupyx

SPIN = "long long t = clock64(); while (clock64() - t < 60000000) {}"  # about 30 ms
slow = cp.RawKernel('extern "C" __global__ void slow() {' + SPIN + "}", "slow")
slow((1,), (1,), ())  # loads the kernel
cp.cuda.Device().synchronize()
s = cp.cuda.Stream(non_blocking=True)
x = cp.zeros(4096, "float32")
cp.cuda.Device().synchronize()


def send(value):
    host = cupyx.empty_pinned(4096, "float32")
    host[:] = value
    with s:
        slow((1,), (1,), ())
    x.data.copy_from_host_async(host.ctypes.data, host.nbytes, s)


send(1)
other = cupyx.empty_pinned(4096, "float32")
other[:] = 2
s.synchronize()
print("meant 1.0, got", float(x[9]))
