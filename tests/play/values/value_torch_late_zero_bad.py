"""An H200 prints: meant 6, got 0"""
import torch

torch.cuda._sleep(1)  # loads the kernel
torch.cuda.synchronize()
side = torch.cuda.Stream()
counts = torch.ones((32, 16), dtype=torch.int64, device="cuda")
counts.zero_()
counts[:, 5].fill_(1)
torch.cuda.synchronize()
with torch.cuda.stream(side):
    torch.cuda._sleep(60_000_000)
    counts.zero_()
counts[:, 5].fill_(6)
torch.cuda.synchronize()
print("meant 6, got", counts[20, 5].item())
