"""An H200 prints: meant 12.5, got 0.0"""
import torch

torch.cuda._sleep(1)  # loads the kernel
torch.cuda.synchronize()
host = torch.zeros((16, 128), dtype=torch.float16, pin_memory=True)
x = ((torch.ones((16, 128), device="cuda") * 5) ** 2 / 2).half()
torch.cuda._sleep(60_000_000)
host.copy_(x, non_blocking=True)
seen = host[9, 100].item()
torch.cuda.synchronize()
print("meant 12.5, got", seen)
