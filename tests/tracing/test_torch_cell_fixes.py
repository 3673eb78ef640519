"""Fixes for a notebook of PyTorch code, whose cells are never run again."""

import pytest

from tests.tracing.test_cell_fixes import assert_only_the_last_cell_is_fixed

pytest.importorskip("torch")


NOTEBOOKS = {
    "functions that are imported by their names": """
        from torch import ones
        from torch.cuda import Stream, current_stream, stream
        side, x = Stream(), ones(8, device="cuda")
        ---
        with stream(side):
            y = x + 1
        ->
        side.wait_stream(current_stream())
        with stream(side):
            y = x + 1
    """,
    "one expression, with a helper from another cell": """
        import torch as th
        def fetch(x):
            return x.to("cpu", non_blocking=True)
        ---
        print(fetch(th.ones(8, device="cuda")))
        ->
        result = fetch(th.ones(8, device="cuda"))
        th.cuda.current_stream().synchronize()
        print(result)
    """,
    "a tensor that another cell has dropped": """
        import torch
        side, x = torch.cuda.Stream(), torch.ones(8, device="cuda")
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            y = x + 1
        del x
        ---
        z = torch.zeros(8, device="cuda")
        ->
        torch.cuda.current_stream().wait_stream(side)
        z = torch.zeros(8, device="cuda")
    """,
    "only the tensor that has no record_stream": """
        import torch
        side, total = torch.cuda.Stream(), torch.ones(8, device="cuda")
        main, host = torch.cuda.current_stream(), torch.ones(8).pin_memory()
        ---
        for _ in range(3):
            with torch.cuda.stream(side):
                a = host.cuda(non_blocking=True)
                b = host.cuda(non_blocking=True)
            main.wait_stream(side)
            a.record_stream(main)
            total += a * b
        ->
        for _ in range(3):
            with torch.cuda.stream(side):
                a = host.cuda(non_blocking=True)
                b = host.cuda(non_blocking=True)
            main.wait_stream(side)
            b.record_stream(torch.cuda.current_stream())
            a.record_stream(main)
            total += a * b
    """,
}


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_is_fixed_in_the_cell_that_was_running(name, tmp_path):
    assert_only_the_last_cell_is_fixed(tmp_path / "job.py", NOTEBOOKS[name])
