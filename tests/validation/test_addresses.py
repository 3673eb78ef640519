"""The .jsonl files beside this one are unedited output from the GPU that their first lines name."""

from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from lablib.errors import Unavailable
from streamsan.validation import addresses, real
from streamsan.validation.libraries import Allocated
from streamsan.validation.random_arrays import Array, Step, random_steps

FOLDER = Path(__file__).parent


@pytest.mark.parametrize("library", ["cupy", "torch"])
@pytest.mark.slow
def test_the_checker_thought_every_real_reuse_possible(library):
    if library == "torch":
        pytest.importorskip("torch")
    rows = real.load(FOLDER / f"addresses_{library}.jsonl")[1:]
    assert [row["seed"] for row in rows] == list(range(addresses.PROGRAMS))
    count, missed = addresses.compare(library, rows)
    assert not missed, "\n".join([f"{len(missed)} of {count} pairs were missed.", *missed])
    assert count >= 500
    later = {random_steps(library, r["seed"])[step].action for r in rows for _, step in r["pairs"]}
    assert later == {"make", "call"}


@pytest.mark.parametrize(
    ("blocks", "pairs"),
    [
        ([Allocated("device", 1016, 64)], [(1, 2)]),
        ([Allocated("device", 1024, 64)], []),
        ([Allocated("pinned", 1000, 64)], []),
        ([Allocated("device", 0, 4096, is_from_cuda=True), Allocated("device", 1000, 64)], []),
    ],
)
def test_a_pair_is_an_overlap_with_no_cuda_free_between(blocks, pairs):
    array = Array("a", "device", 24)
    steps = [Step("make", "a = 1000", array), Step("drop", "del a", array), Step("call", "pass")]
    new_blocks = iter([[], [], blocks]).__next__
    library = SimpleNamespace(address=int, allocations=lambda: nullcontext(new_blocks))
    assert addresses.observe(library, steps) == (pairs, [])


def test_verify_fails_on_a_missed_pair_and_on_a_program_that_did_not_run(monkeypatch):
    steps = random_steps("cupy", 0)
    drop, later = min(addresses.possible_pairs("cupy", steps))
    row = {"seed": 0, "source": addresses.digest(steps), "pairs": [[drop, later]], "early": []}

    def holds(**change):
        monkeypatch.setattr(real, "run", lambda *arguments: [{}, row | change])
        return addresses.verify("cupy", 1, 0)[1]

    assert holds()
    assert not holds(pairs=[[later, drop]])
    assert not holds(error="Oops")
    assert not holds(source="")


def test_verify_waives_a_library_that_has_no_gpu(monkeypatch):
    def run(*arguments):
        raise Unavailable("It has no CUDA.", "Install it.")

    monkeypatch.setattr(real, "run", run)
    waived = "Waived: PyTorch's addresses. It has no CUDA. Install it."
    assert addresses.verify("torch", 1, 0) == (waived, True)
