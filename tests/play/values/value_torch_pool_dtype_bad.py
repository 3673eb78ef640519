"""An H200 prints: meant 9, got 1073741824"""
import torch

torch.cuda._sleep(1)  # loads the kernel
torch.cuda.synchronize()
side = torch.cuda.Stream()
warm, out = torch.full((128,), 2.0, device="cuda"), torch.zeros(8192, dtype=torch.int32, device="cuda")
x = torch.full((8192,), 9, dtype=torch.int32, device="cuda")
torch.cuda.synchronize()
with torch.cuda.stream(side):
    torch.cuda._sleep(60_000_000)
    out.copy_(x)
del x
y = torch.full((8192,), 2.0, device="cuda")
torch.cuda.synchronize()
print("meant 9, got", out[0].item())
