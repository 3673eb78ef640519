"""An H200 prints: meant 1, got 0"""
import torch

torch.cuda._sleep(1)  # loads the kernel
torch.cuda.synchronize()
host = torch.zeros(500_000, dtype=torch.bool).pin_memory()
mask = torch.arange(500_000, device="cuda") == 444_444
torch.cuda._sleep(60_000_000)
host.copy_(mask, non_blocking=True)
seen = host.any().item()
torch.cuda.synchronize()
print("meant 1, got", int(seen))
