"""An H200 prints: meant 14.0, got 15.0"""
import torch

torch.cuda._sleep(1)  # loads the kernel
torch.cuda.synchronize()
host, x = torch.full((1 << 16,), 14.0), torch.zeros(1 << 16, device="cuda")
torch.cuda.cudart().cudaHostRegister(host.data_ptr(), host.numel() * 4, 0)
torch.cuda._sleep(60_000_000)
x.copy_(host, non_blocking=True)
host[60_000] = 15
torch.cuda.synchronize()
torch.cuda.cudart().cudaHostUnregister(host.data_ptr())
print("meant 14.0, got", x[60_000].item())
