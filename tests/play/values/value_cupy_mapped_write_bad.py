"""An H200 prints: meant 3, got 41"""
import cupy as cp
import cupyx

SPIN = "long long t = clock64(); while (clock64() - t < 60000000) {}"  # about 30 ms
slow = cp.RawKernel('extern "C" __global__ void slow() {' + SPIN + "}", "slow")
slow((1,), (1,), ())  # loads the kernel
cp.cuda.Device().synchronize()
host = cupyx.empty_pinned(4096, "int32")
memory = cp.cuda.UnownedMemory(host.ctypes.data, host.nbytes, host)
view = cp.ndarray(host.shape, host.dtype, cp.cuda.MemoryPointer(memory, 0))
host[:] = 3
out = cp.zeros(4096, "int32")
cp.add(view, 0, out=out)
cp.cuda.Device().synchronize()
slow((1,), (1,), ())
cp.add(view, 0, out=out)
host[1001::500] = 41
cp.cuda.Device().synchronize()
print("meant 3, got", int(out[1501]))
