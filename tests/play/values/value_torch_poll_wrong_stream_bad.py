"""An H200 prints: meant 31, got 30"""
import torch

torch.cuda._sleep(1)  # loads the kernel
torch.cuda.synchronize()
side, other = torch.cuda.Stream(), torch.cuda.Stream()
x = torch.full((256,), 31, dtype=torch.int16, device="cuda")
host = torch.full((256,), 30, dtype=torch.int16).pin_memory()
torch.cuda.synchronize()
with torch.cuda.stream(side):
    torch.cuda._sleep(60_000_000)
    host.copy_(x, non_blocking=True)
while not other.query():
    pass
seen = int(host[255])
torch.cuda.synchronize()
print("meant 31, got", seen)
