"""An H200 prints: meant 3.0, got 4.0"""
import torch

torch.cuda._sleep(1)  # loads the kernel
torch.cuda.synchronize()
host = torch.full((4096,), 3.0).pin_memory()
x = host.to("cuda")
del x
torch.cuda._sleep(60_000_000)
x = host.to("cuda", non_blocking=True)
host += 1
torch.cuda.synchronize()
print("meant 3.0, got", x[100].item())
