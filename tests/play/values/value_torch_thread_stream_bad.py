"""An H200 prints: meant 19.0, got 18.0"""
import torch

torch.cuda._sleep(1)  # loads the kernel
torch.cuda.synchronize()
from concurrent.futures import ThreadPoolExecutor

side, x = torch.cuda.Stream(), torch.full((4096,), 18.0, device="cuda")
torch.cuda.synchronize()


def produce():
    with torch.cuda.stream(side):
        torch.cuda._sleep(60_000_000)
        x.fill_(19)


with ThreadPoolExecutor(1) as pool:
    pool.submit(produce).result()
seen = x[5].item()
torch.cuda.synchronize()
print("meant 19.0, got", seen)
