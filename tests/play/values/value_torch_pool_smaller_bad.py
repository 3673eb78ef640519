"""An H200 prints: meant 1.0, got 33.0"""
import torch

torch.cuda._sleep(1)  # loads the kernel
torch.cuda.synchronize()
side, out = torch.cuda.Stream(), torch.zeros((64, 256), device="cuda")


def save():
    x = torch.ones((64, 256), device="cuda")
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(60_000_000)
        out.copy_(x)


save()
y = torch.full((100,), 33.0, device="cuda")
torch.cuda.synchronize()
print("meant 1.0, got", out[0, 50].item())
