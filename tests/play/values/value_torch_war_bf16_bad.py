"""An H200 prints: meant 1.5, got -0.375"""
import torch

torch.cuda._sleep(1)  # loads the kernel
torch.cuda.synchronize()
side = torch.cuda.Stream()
x = torch.full((1 << 21,), 1.5, dtype=torch.bfloat16, device="cuda")
out = torch.zeros_like(x)
torch.mul(x, 1, out=out)
x[2_000_000:2_000_008].fill_(1.5)
torch.cuda.synchronize()
with torch.cuda.stream(side):
    torch.cuda._sleep(60_000_000)
    torch.mul(x, 1, out=out)
x[2_000_000:2_000_008].fill_(-0.375)
torch.cuda.synchronize()
print("meant 1.5, got", out[2_000_003].item())
