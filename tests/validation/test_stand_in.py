"""The .jsonl files beside this one are unedited output from the GPU that their first lines name."""

import copy
import shutil
from pathlib import Path

import pytest

from lablib.errors import ExperimentFailed, Unavailable
from lablib.tables import render
from streamsan.trace import versions
from streamsan.validation import cupti, outcomes, real, stand_in
from streamsan.validation.idioms import idioms
from streamsan.validation.libraries import LIBRARIES

FOLDER = Path(__file__).parent
PROGRAMS = {name: real.load(FOLDER / f"random_{name}.jsonl") for name in LIBRARIES}
RECORDED = {name: real.load(FOLDER / f"{name}_idioms.jsonl")[1:] for name in LIBRARIES}
MACHINE, *OUTCOMES = PROGRAMS["cupy"]
TRACES = {row["idiom"]: row for row in RECORDED["cupy"]}
IDIOMS = {idiom.name: idiom for idiom in idioms("cupy")}
SAMPLES = {"cupy": [*range(40), 63, 101, 129, 233, 237], "torch": [*range(20)]}
"""The single seeds go wrong only through the reuse of a pool's memory."""
CHANGED = [("save_on_cpu", (2, 12)), ("d[0] = 1", (2, 15)), ("d[i] = 2.0", (2, 15))]
"""Parts of idioms, each with the first PyTorch that runs other operators for it."""
DOWNLOAD = "Downloads: d.get(out=p)"


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_idiom_is_recorded(library):
    """docs/measurements.md says how to record them again."""
    assert [row["idiom"] for row in RECORDED[library]] == [idiom.name for idiom in idioms(library)]


@pytest.mark.parametrize(
    ("idiom", "row"),
    [
        pytest.param(idiom, row, id=f"{library}: {idiom.name}")
        for library, rows in RECORDED.items()
        for idiom, row in zip(idioms(library), rows, strict=False)
    ],
)
@pytest.mark.sweep(every=10)
def test_the_stand_in_does_what_cupti_saw(idiom, row):
    """The recorded waits are all compared, on any PyTorch that runs the same operators."""
    if idiom.library == "torch":
        torch = pytest.importorskip("torch")
        # Another test may have imported PyTorch's compiler, which turns this off.
        torch.distributions.Distribution.set_default_validate_args(True)
        if any(code in idiom.code and versions.installed() >= since for code, since in CHANGED):
            pytest.skip("PyTorch's own code for this has changed since the trace was made.")
    with versions.assuming(measured=True):
        assert stand_in.mismatch(idiom, row) == ""


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda row: row["calls"].pop(), "Stand-in: async copy"),
        (lambda row: row["calls"][0].update(stream=row["streams"]["t"]), "to p on t"),
        (lambda row: row["calls"][0].update(bytes=12), "of 12 bytes"),
        (lambda row: row["calls"][0].update(call="cuMemcpyDtoH_v2"), "blocking copy"),
        (lambda row: row["arrays"].pop("p"), "from d to pinned"),
        (lambda row: row.update(waited_for=["t"]), "to wait for s, and it did not"),
        (lambda row: row.update(waited_for=["s", "t"]), "The CPU waited for t"),
        (lambda row: row.update(error="Oops"), "did not run on real CuPy: Oops"),
    ],
)
def test_each_kind_of_difference_is_noticed(spoil, words):
    row = copy.deepcopy(TRACES[DOWNLOAD])
    spoil(row)
    assert words in stand_in.mismatch(IDIOMS[DOWNLOAD], row)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.sweep(every=2)
def test_no_random_program_that_is_called_safe_went_wrong_on_the_gpu(library):
    if library == "torch":
        pytest.importorskip("torch")
    sample = [PROGRAMS[library][1 + seed] for seed in SAMPLES[library]]
    report = stand_in.compare_programs(library, sample)
    assert report["safe_seeds_that_went_wrong"] == report["seeds_that_did_not_run"] == []
    counts = {row["verdict"]: row["programs"] for row in report["verdicts"]}
    assert counts["safe"] >= sum(seed % 2 == 0 for seed in SAMPLES[library])  # By construction.
    assert {"race", "lifetime"} <= set(counts) <= {"safe", "unpromised", "race", "lifetime"}


@pytest.fixture
def gpu(monkeypatch):
    """What each module would give on a GPU, for one program and one idiom."""
    answers = {outcomes: copy.deepcopy(OUTCOMES[0]), cupti: copy.deepcopy(TRACES[DOWNLOAD])}

    def run(name, *arguments):
        (answer,) = (row for module, row in answers.items() if module.__name__ == name)
        if isinstance(answer, Exception):
            raise answer
        return [MACHINE, answer]

    monkeypatch.setattr(real, "run", run)
    return answers


def test_verify_fails_on_a_mismatch(gpu):
    text, holds = stand_in.verify("cupy", 1, 0, render)
    assert holds
    assert "agree on 1 of 1 idioms" in text
    gpu[cupti]["calls"].pop()
    text, holds = stand_in.verify("cupy", 1, 0, render)
    assert not holds
    assert DOWNLOAD in text


@pytest.mark.parametrize("change", [{"outcomes": [[[1], 1]]}, {"error": "Oops"}, {"source": ""}])
def test_verify_fails_on_a_safe_program_that_went_wrong_or_did_not_run(gpu, change):
    gpu[outcomes].update(change)
    assert not stand_in.verify("cupy", 1, 0, render)[1]


def test_verify_waives_an_idiom_only_for_a_missing_library(gpu):
    gpu[cupti]["error"] = "ModuleNotFoundError(\"No module named 'nvmath'\")"
    text, holds = stand_in.verify("cupy", 1, 0, render)
    assert holds
    assert "Waived: 1 idioms" in text
    gpu[cupti]["error"] = "ValueError()"
    assert not stand_in.verify("cupy", 1, 0, render)[1]


def test_verify_waives_the_idioms_without_cupti(gpu):
    gpu[cupti] = Unavailable("No CUPTI.", "Install it.")
    text, holds = stand_in.verify("cupy", 1, 0, render)
    assert holds
    assert "Waived: CuPy's idioms. No CUPTI. Install it." in text


def test_verify_waives_pytorch_where_it_has_no_gpu(gpu):
    gpu[outcomes] = Unavailable("It has no CUDA.", "Install it.")
    waived = "Waived: the stand-in for PyTorch. It has no CUDA. Install it."
    assert stand_in.verify("torch", 1, 0, render) == (waived, True)


def test_a_lack_in_the_other_process_keeps_its_reason(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(Unavailable, match="finds no GPU"):
        real.run(cupti.__name__, "cupy")
    with pytest.raises(ExperimentFailed, match="No module named absent"):
        real.run("absent", "cupy")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs the CUDA Toolkit")
def test_the_cupti_subscriber_builds(tmp_path):
    try:
        library = cupti.build(tmp_path)
    except Unavailable as lack:
        assert "is missing" in lack.cause
        pytest.skip(lack.cause)
    assert b"cuptiSubscribe" in library.read_bytes()
