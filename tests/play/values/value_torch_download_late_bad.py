"""An H200 prints: meant -4.0, got 7.0"""
import torch

torch.cuda._sleep(1)  # loads the kernel
torch.cuda.synchronize()
host, x = torch.zeros(2048, pin_memory=True), torch.full((2048,), 7.0, device="cuda")
fours = torch.full((2048,), 4.0)
torch.cuda._sleep(60_000_000)
host.copy_(x, non_blocking=True)
torch.neg(fours, out=host)
torch.cuda.synchronize()
print("meant -4.0, got", host[2000].item())
