"""An H200 prints: meant 7, got 1065353216"""
import cupy as cp

SPIN = "long long t = clock64(); while (clock64() - t < 60000000) {}"  # about 30 ms
slow = cp.RawKernel('extern "C" __global__ void slow() {' + SPIN + "}", "slow")
slow((1,), (1,), ())  # loads the kernel
cp.cuda.Device().synchronize()
side = cp.cuda.Stream(non_blocking=True)
out, warm = cp.zeros(8192, "int32"), cp.full(16, 1, "float32")


def launch():
    x = cp.full(8192, 7, "int32")
    cp.add(x, 0, out=out)
    cp.cuda.Device().synchronize()
    with side:
        slow((1,), (1,), ())
        cp.add(x, 0, out=out)


launch()
y = cp.full(2048, 1, "float32")
cp.cuda.Device().synchronize()
print("meant 7, got", int(out[5]))
