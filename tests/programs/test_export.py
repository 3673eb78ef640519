import re
import shutil
import subprocess

import pytest

import lablib
from lablib import LabError
from streamsan.program.calls import Action
from tests.programs.samples import awkward_names, empty, every_call

NVCC = shutil.which("nvcc")


def test_the_sample_is_safe_and_makes_every_sort_of_call():
    assert {call.row.action for call in every_call().calls} == set(Action)
    assert lablib.check(every_call()).verdict == "safe"


@pytest.mark.skipif(NVCC is None, reason="nvcc is not on PATH")
@pytest.mark.parametrize("sample", [every_call, awkward_names, empty])
@pytest.mark.sweep(every=3)
def test_nvcc_builds_the_export_without_a_warning(sample, tmp_path):
    source = tmp_path / "program.cu"
    source.write_text(sample().to_cuda(), encoding="utf-8")
    strict = ["-Werror", "all-warnings", "-Xcompiler", "-Wall"]
    command = [NVCC, "-arch=sm_75", *strict, "-o", tmp_path / "program", source]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_call_keeps_its_line_its_kind_and_its_stream():
    program = every_call()
    site = next(call.site for call in program.calls if call.op == "memcpy_async")
    assert (
        f"    // line {site.line}: {site.text}\n"
        "    CHECK(cudaMemcpyAsync(ptr_mapped, buf_scratch, 1024, "
        "cudaMemcpyDeviceToDevice, stm_side));\n"
    ) in program.to_cuda()


def test_a_device_pointer_is_fetched_where_the_program_fetches_it():
    @lablib.program
    def stale(cuda):
        file = cuda.pageable(64)
        cuda.host_register(file)
        old = cuda.device_pointer(file[16:])
        cuda.host_unregister(file)
        cuda.host_register(file)
        cuda.device_pointer(file)
        cuda.launch(reads=[old], writes=[old[8:]])

    source = stale().to_cuda()
    assert re.findall(r"cudaHostGetDevicePointer\((.*), 0", source) == [
        "&ptr_file, buf_file + 16",
        "&ptr_file_1, buf_file",
    ]
    assert "kernel_read(ptr_file - 16, " in source
    assert "kernel_write(ptr_file + 8, 40, " in source


def test_every_runtime_call_of_a_trial_is_checked():
    trial = every_call().to_cuda().split("void run_trial()")[1]
    assert re.findall(r"(?<!CHECK\()(?<!POLL\()\bcuda[A-Z]\w+\(", trial) == []


def test_what_a_program_leaves_behind_is_cleaned_up_after_each_trial():
    source = awkward_names().to_cuda()
    assert source.count("CHECK(cudaFree(buf_") == 4
    assert source.index("cudaHostUnregister(buf_parts_x)") < source.index("RELEASE(buf_parts_x")


def test_a_source_line_cannot_swallow_the_next_statement():
    assert "// line" in (source := awkward_names().to_cuda())
    assert not re.search(r"//.*\\$", source, re.MULTILINE)


def test_the_number_of_trials_is_the_files_default():
    assert ": 37, wrong = 0;" in empty().to_cuda(trials=37)


@pytest.mark.parametrize("trials", [0, -1, 2.5, "many"])
def test_a_bad_number_of_trials_is_refused(trials):
    with pytest.raises(LabError, match="number of trials"):
        empty().to_cuda(trials)
