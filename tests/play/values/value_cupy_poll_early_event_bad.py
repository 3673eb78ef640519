"""An H200 prints: meant 8.0, got 0.5"""
import cupy as cp
import cupyx

SPIN = "long long t = clock64(); while (clock64() - t < 60000000) {}"  # about 30 ms
slow = cp.RawKernel('extern "C" __global__ void slow() {' + SPIN + "}", "slow")
slow((1,), (1,), ())  # loads the kernel
cp.cuda.Device().synchronize()
host, x = cupyx.empty_pinned(512, "float32"), cp.full(512, 8, "float32")
host[:] = 0.5
s, ready = cp.cuda.Stream(non_blocking=True), cp.cuda.Event()
cp.cuda.Device().synchronize()
with s:
    ready.record(s)
    slow((1,), (1,), ())
    x.get(out=host, stream=s, blocking=False)
while not ready.done:
    pass
seen = float(host[-1])
s.synchronize()
print("meant 8.0, got", seen)
