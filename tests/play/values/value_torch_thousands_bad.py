"""An H200 prints: meant 2500.0, got 2499.0"""
import torch

torch.cuda._sleep(1)  # loads the kernel
torch.cuda.synchronize()
x, host = torch.zeros(64, device="cuda"), torch.zeros(64).pin_memory()
for step in range(2500):
    x.add_(1)
    if step == 2499:
        torch.cuda._sleep(60_000_000)
    host.copy_(x, non_blocking=True)
    if step < 2499:
        torch.cuda.current_stream().synchronize()
seen = host[0].item()
torch.cuda.synchronize()
print("meant 2500.0, got", seen)
