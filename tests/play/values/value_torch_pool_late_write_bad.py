"""An H200 prints: meant 4.0, got 17.0"""
import torch

torch.cuda._sleep(1)  # loads the kernel
torch.cuda.synchronize()
side = torch.cuda.Stream()
scratch = torch.zeros(4096, device="cuda")
torch.cuda.synchronize()
with torch.cuda.stream(side):
    torch.cuda._sleep(60_000_000)
    scratch.fill_(17)
del scratch
y = torch.full((4096,), 4.0, device="cuda")
torch.cuda.synchronize()
print("meant 4.0, got", y[0].item())
