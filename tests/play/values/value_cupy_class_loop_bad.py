"""An H200 prints: meant 2.0, got 3.0"""
import cupy as cp
import cupyx

SPIN = "long long t = clock64(); while (clock64() - t < 60000000) {}"  # about 30 ms
slow = cp.RawKernel('extern "C" __global__ void slow() {' + SPIN + "}", "slow")
slow((1,), (1,), ())  # loads the kernel
cp.cuda.Device().synchronize()
class Feeder:
    def __init__(self):
        self.host = cupyx.empty_pinned(1024, "float32")
        self.rows = cp.zeros((4, 1024), "float32")
        self.stream = cp.cuda.Stream(non_blocking=True)

    def send(self, i):
        self.host[:] = i
        with self.stream:
            slow((1,), (1,), ())
            self.rows[i].set(self.host, stream=self.stream)
        if i != 2:
            self.stream.synchronize()


feeder = Feeder()
cp.cuda.Device().synchronize()
for i in range(4):
    feeder.send(i)
print("meant 2.0, got", float(feeder.rows[2, 0]))
