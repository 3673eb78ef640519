"""An H200 prints: meant 16.0, got -1.0"""
import torch

torch.cuda._sleep(1)  # loads the kernel
torch.cuda.synchronize()
layer = torch.nn.Linear(4, 3).cuda()
layer(torch.full((8, 4), 2.0, device="cuda")).sum().backward()
host = torch.full((3, 4), -1.0).pin_memory()
torch.cuda._sleep(60_000_000)
host.copy_(layer.weight.grad, non_blocking=True)
seen = host.tolist()
torch.cuda.synchronize()
print("meant 16.0, got", seen[2][1])
