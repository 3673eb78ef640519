"""An H200 prints: meant 5.0, got 2.0"""
import torch

torch.cuda._sleep(1)  # loads the kernel
torch.cuda.synchronize()
side = torch.cuda.Stream()
x, out = torch.full((4096,), 2.0, device="cuda"), torch.zeros(4096, device="cuda")
out.copy_(x)
torch.cuda.synchronize()
with torch.cuda.stream(side):
    torch.cuda._sleep(60_000_000)
    x.fill_(5)
out.copy_(x)
torch.cuda.synchronize()
print("meant 5.0, got", out[7].item())
