"""An H200 prints: meant 5, got -9"""
import cupy as cp

SPIN = "long long t = clock64(); while (clock64() - t < 60000000) {}"  # about 30 ms
slow = cp.RawKernel('extern "C" __global__ void slow() {' + SPIN + "}", "slow")
slow((1,), (1,), ())  # loads the kernel
cp.cuda.Device().synchronize()
a, b = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)
x, out = cp.full(1 << 22, 5, "int32"), cp.zeros(1 << 22, "int32")
cp.add(x, 0, out=out)
x[3_000_001:3_000_004].fill(5)
cp.cuda.Device().synchronize()
with a:
    slow((1,), (1,), ())
    cp.add(x, 0, out=out)
with b:
    x[3_000_001:3_000_004].fill(-9)
cp.cuda.Device().synchronize()
print("meant 5, got", int(out[3_000_002]))
