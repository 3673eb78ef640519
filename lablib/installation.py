"""Loads the CUDA packages, and says what is wrong with an installation that does not work."""

import functools
import os
import sys
from importlib.util import find_spec
from typing import Any

from lablib.errors import Unavailable, Unusable
from streamsan.wording import brief

OLD_DRIVER = "Update the driver, or install the cuda12 extra in place of cuda13."
INSTALL = 'In the project folder, run pip install ".[cuda12]" or ".[cuda13]".'
CUDA_TORCH = "To run it live, install a CUDA build from https://pytorch.org/get-started."
_COLAB = "Choose a GPU under Runtime > Change runtime type."


@functools.cache
def load_cuda() -> tuple[Any, Any, Any]:
    """The modules `driver`, `runtime` and `cupy`. Raises `Unavailable` unless they find a GPU."""
    return *_load_bindings(), _load_cupy()


def _load_bindings() -> tuple[Any, Any]:
    colab = _COLAB if "COLAB_RELEASE_TAG" in os.environ else None
    try:
        from cuda.bindings import driver, runtime
    except ImportError:
        if sys.platform == "darwin":
            raise Unavailable("macOS has no CUDA.", "Use the recordings.") from None
        raise Unavailable("cuda-bindings is not installed.", colab or INSTALL) from None
    except Exception as error:
        raise Unavailable(f"cuda-bindings does not load ({brief(error)}).", INSTALL) from None
    try:
        (status,) = driver.cuInit(0)
    except Exception:  # cuda-bindings has raised several types for a missing library.
        raise Unavailable(
            "No NVIDIA driver was found.",
            colab or "If this machine has an NVIDIA GPU, install its driver.",
        ) from None
    if status:
        raise Unavailable(
            f"The NVIDIA driver offers no GPU ({status.name}).",
            "Check that nvidia-smi lists one, and that CUDA_VISIBLE_DEVICES does not hide it.",
        )
    try:
        status = runtime.cudaGetDeviceCount()[0]
    except Exception as error:
        raise Unavailable(f"The CUDA runtime does not load ({brief(error)}).", INSTALL) from None
    if status:
        raise Unusable(f"The CUDA runtime cannot use this driver ({status.name}).", OLD_DRIVER)
    return driver, runtime


def _load_cupy() -> Any:
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()
        cupy.cuda.nvrtc.getVersion()
    except Exception as error:  # A broken installation can raise anything.
        raise Unavailable(
            f"CuPy does not load ({brief(error)}).",
            f"Uninstall every cupy package, and keep just one. {INSTALL}",
        ) from None
    return cupy


def has_torch() -> bool:
    """Whether PyTorch is installed, which is told without loading it."""
    return find_spec("torch") is not None
