"""The measurements on PyTorch that each need a fresh process. The last line printed is JSON."""

import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lablib

OPERATIONS, REPEATS, STEPS = 10_000, 3, 1_000


def arithmetic(count: int) -> None:
    """Small kernels on one stream, half of which take their result from the allocator."""
    import torch

    x = torch.ones(64, device="cuda")
    for _ in range(count // 2):
        y = x * 0.001
        x -= y
    torch.cuda.synchronize()


def transformer(steps: int, device: str = "cuda") -> None:
    import torch

    layer = torch.nn.TransformerEncoderLayer(64, 4, 256, batch_first=True, device=device)
    optimizer = torch.optim.AdamW(layer.parameters())
    for _ in range(steps):
        batch = torch.randn(8, 16, 64).to(device)
        optimizer.zero_grad()
        layer(batch).square().mean().backward()
        optimizer.step()


def operations(tool: str) -> list[float]:
    """Samples of the microseconds that an operation takes. The first run is thrown away."""
    samples = []
    for _ in range(1 + REPEATS):
        start = time.perf_counter()
        _require_safe(arithmetic, OPERATIONS) if tool == "lablib" else arithmetic(OPERATIONS)
        samples.append((time.perf_counter() - start) * 1e6 / OPERATIONS)
    return samples[1:]


def training(tool: str) -> dict[str, Any]:
    """The model's own needs are those of the same loop on the CPU, with no tool."""
    transformer(1, "cpu")
    start = time.perf_counter()
    _require_safe(transformer, STEPS) if tool == "lablib" else transformer(STEPS, "cpu")
    seconds = time.perf_counter() - start
    # getrusage's peak would include that of the process that started this one.
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text(encoding="utf-8"))
    return {"tool": tool, "steps": STEPS, "seconds": seconds, "peak_size": int(peak) * 1024}


def driver(*scripts: str) -> dict[str, bool]:
    """What the real driver has done by the end of tracing the scripts and a training step."""
    from cuda.bindings import driver as cuda

    from streamsan.trace.run import trace_script

    for script in scripts:
        trace_script(Path(script), [])
    _require_safe(transformer, 2)
    status, _, has_context = cuda.cuDevicePrimaryCtxGetState(0)
    return {
        "cuda_initialised": status != cuda.CUresult.CUDA_ERROR_NOT_INITIALIZED,
        "context_made": bool(has_context),
    }


def _require_safe(function: Callable[[int], None], size: int) -> None:
    """A run that stopped early would look fast."""
    report = lablib.check(lablib.trace(function, size))
    if report.verdict != "safe":
        sys.exit(repr(report))


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
