"""An H200 prints: meant 2048.0, got 0.25"""
import cupy as cp
import cupyx

SPIN = "long long t = clock64(); while (clock64() - t < 60000000) {}"  # about 30 ms
slow = cp.RawKernel('extern "C" __global__ void slow() {' + SPIN + "}", "slow")
slow((1,), (1,), ())  # loads the kernel
cp.cuda.Device().synchronize()
x = cp.full((8, 1024), 4, "float32")
means = cp.sqrt(x).sum(axis=1)
host = cupyx.empty_pinned(8, "float32")
host[:] = 0.25
slow((1,), (1,), ())
means.get(out=host, blocking=False)
seen = [float(host[i]) for i in range(8)]
cp.cuda.Device().synchronize()
print("meant 2048.0, got", seen[6])
