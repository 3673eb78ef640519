"""An H200 prints: meant 12.0, got -1.0"""
import cupy as cp
import cupyx

SPIN = "long long t = clock64(); while (clock64() - t < 60000000) {}"  # about 30 ms
slow = cp.RawKernel('extern "C" __global__ void slow() {' + SPIN + "}", "slow")
slow((1,), (1,), ())  # loads the kernel
cp.cuda.Device().synchronize()
def on_device(host):
    memory = cp.cuda.UnownedMemory(host.ctypes.data, host.nbytes, host)
    return cp.ndarray(host.shape, host.dtype, cp.cuda.MemoryPointer(memory, 0))


host = cupyx.empty_pinned(4096, "float32")
view, x = on_device(host), cp.full(4096, 4, "float32")
cp.multiply(x, 3, out=view)
cp.cuda.Device().synchronize()
host[:] = -1
slow((1,), (1,), ())
cp.multiply(x, 3, out=view)
seen = float(host[2048])
cp.cuda.Device().synchronize()
print("meant 12.0, got", seen)
