"""An H200 prints: meant 950, got -1"""
import torch

torch.cuda._sleep(1)  # loads the kernel
torch.cuda.synchronize()
host = torch.arange(1000).pin_memory()
x = torch.zeros(1000, dtype=torch.int64, device="cuda")
torch.cuda._sleep(60_000_000)
x.copy_(host, non_blocking=True)
for i in range(950, 1000):
    host[i] = -1
torch.cuda.synchronize()
print("meant 950, got", x[950].item())
