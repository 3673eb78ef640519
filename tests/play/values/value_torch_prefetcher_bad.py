"""An H200 prints: meant 20.0, got 10.0"""
import torch

torch.cuda._sleep(1)  # loads the kernel
torch.cuda.synchronize()
class Prefetcher:
    def __init__(self):
        self.stream = torch.cuda.Stream()
        self.batch = torch.zeros((8, 32), device="cuda")
        self.hosts = [torch.full((8, 32), 10.0 * i).pin_memory() for i in range(3)]

    def load(self, i):
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            torch.cuda._sleep(60_000_000)
            self.batch.copy_(self.hosts[i], non_blocking=True)
        if i < 2:
            torch.cuda.current_stream().wait_stream(self.stream)
        return self.batch


feed = Prefetcher()
for i in range(3):
    top = feed.load(i).max().item()
torch.cuda.synchronize()
print("meant 20.0, got", top)
