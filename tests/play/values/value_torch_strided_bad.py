"""An H200 prints: meant 0.5, got 128.0"""
import torch

torch.cuda._sleep(1)  # loads the kernel
torch.cuda.synchronize()
side = torch.cuda.Stream()
m = torch.full((40, 30, 20), 0.5, dtype=torch.float64, device="cuda")
out = torch.zeros((20, 30), dtype=torch.float64, device="cuda")
out.copy_(m[::2, :, 11])
m[38, 29].fill_(0.5)
torch.cuda.synchronize()
with torch.cuda.stream(side):
    torch.cuda._sleep(60_000_000)
    out.copy_(m[::2, :, 11])
m[38, 29].fill_(128)
torch.cuda.synchronize()
print("meant 0.5, got", out[19, 29].item())
