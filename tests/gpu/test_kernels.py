"""Every kernel compiles with NVRTC, which needs no GPU."""

import ast
from pathlib import Path

import pytest

import lablib
import streamsan
from lablib.classroom.course import SHIPPED

nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="cuda-bindings is not installed")


def kernel_sources():
    folders = [Path(package.__file__).parent for package in (lablib, streamsan)]
    files = [file for folder in folders for file in folder.glob("*/kernels.cu")]
    sources = {f"{file.parent.name}/{file.name}": file.read_text() for file in files}
    for lab in SHIPPED.labs():
        for cell in lab.notebook.cells:
            for node in ast.walk(ast.parse(cell.source if cell.cell_type == "code" else "")):
                if isinstance(node, ast.Constant) and "__global__" in str(node.value):
                    sources[f"lab {lab.number} line {node.lineno}"] = node.value
    return sources


def test_the_kernels_are_found():
    names = set(kernel_sources())
    assert {"gpu/kernels.cu", "program/kernels.cu"} < names
    assert any(name.startswith("lab 00") for name in names)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("name", kernel_sources())
def test_kernel_compiles(name, architecture):
    _, program = nvrtc.nvrtcCreateProgram(kernel_sources()[name].encode(), b"kernel.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, 1, [f"-arch={architecture}".encode()])
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert (status, log.strip(b"\0 \n")) == (nvrtc.nvrtcResult.NVRTC_SUCCESS, b"")
