"""An H200 prints: meant 2.0, got 9.0"""
import numpy as np
import torch

torch.cuda._sleep(1)  # loads the kernel
torch.cuda.synchronize()
host = torch.full((64, 64), 2.0).pin_memory()
array = host.numpy()
x = torch.zeros((64, 64), device="cuda")
torch.cuda._sleep(60_000_000)
x.copy_(host, non_blocking=True)
np.copyto(array[:, 33], 9)
torch.cuda.synchronize()
print("meant 2.0, got", x[10, 33].item())
