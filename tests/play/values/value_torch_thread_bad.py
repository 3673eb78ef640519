"""An H200 prints: meant 1.0, got 2.0"""
import torch

torch.cuda._sleep(1)  # loads the kernel
torch.cuda.synchronize()
import threading

host, x = torch.ones(4096).pin_memory(), torch.zeros(4096, device="cuda")


def refill():
    host.fill_(2)


torch.cuda._sleep(60_000_000)
x.copy_(host, non_blocking=True)
worker = threading.Thread(target=refill)
worker.start()
worker.join()
torch.cuda.synchronize()
print("meant 1.0, got", x[0].item())
