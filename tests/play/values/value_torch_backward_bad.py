"""An H200 prints: meant 6.0, got 0.0"""
import torch

torch.cuda._sleep(1)  # loads the kernel
torch.cuda.synchronize()
side = torch.cuda.Stream()
w = torch.full((512,), 3.0, device="cuda", requires_grad=True)
out = torch.ones(512, device="cuda")
for _ in range(2):
    (w * w).sum().backward()
w.grad.zero_()
torch.cuda.synchronize()
torch.cuda._sleep(60_000_000)
(w * w).sum().backward()
with torch.cuda.stream(side):
    out.copy_(w.grad)
torch.cuda.synchronize()
print("meant 6.0, got", out[0].item())
