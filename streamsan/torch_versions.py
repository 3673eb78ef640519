"""Which versions of PyTorch are followed, and how to install one."""

from importlib.machinery import PathFinder

# An environment that uv made has no pip, and the system's pip would install somewhere else.
# Only the path is searched: asking setuptools' finder for pip breaks a later `import setuptools`.
_HAS_PIP = PathFinder.find_spec("pip") is not None
_GET_TORCH = "pip install torch" if _HAS_PIP else "uv pip install torch --torch-backend cpu"
NO_TORCH = f"PyTorch is not installed. To get verdicts and marks too, run: {_GET_TORCH}"
MEASURED_TORCH, NEWEST_TORCH = (2, 11), (2, 16)
"""The PyTorch whose calls were recorded on a GPU, and the newest that the tracer was tried with."""
_NEWEST = ".".join(map(str, NEWEST_TORCH))
GET_WORKING_TORCH = (
    f"PyTorch {_NEWEST} works. To install it, run: "
    f'{"pip" if _HAS_PIP else "uv pip"} install "torch=={_NEWEST}.*"'
)
