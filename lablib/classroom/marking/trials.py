"""An answer's run on a real GPU, and how its result is compared with the right one."""

import io
import pickle
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

import cloudpickle
import numpy as np

from lablib.jobs import Job
from lablib.recordings.keys import experiment_key, identity
from lablib.recordings.request import Request

TRIALS = 10

Inputs = Callable[[int], tuple[Any, ...]]


def right_parts(got: Any, wanted: Any) -> list[bool]:
    """For each item of a list, or each row of an array, whether it is as wanted."""
    if isinstance(wanted, list | tuple):
        is_sequence = isinstance(got, list | tuple) or getattr(got, "ndim", 0) > 0
        if not is_sequence or len(got) != len(wanted):
            return [False]
        return [all(right_parts(*pair)) for pair in zip(got, wanted, strict=True)]
    try:
        if np.shape(got) != np.shape(wanted):
            return [False]
        close = np.atleast_1d(np.isclose(got, wanted))
    except (TypeError, ValueError, OverflowError):
        return [False]
    return list(np.ravel(close.all(axis=tuple(range(1, close.ndim)))).tolist())


def _is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def for_each_array(change: Callable[[Any], Any], value: Any) -> Any:
    """Changes each array in a value, also in its lists and tuples. A tensor stays a tensor."""
    if _is_tensor(value) and isinstance(array := as_arrays(value), np.ndarray):
        return sys.modules["torch"].as_tensor(change(array))
    if type(value) in (list, tuple):
        return type(value)(for_each_array(change, part) for part in value)
    return change(value) if isinstance(value, np.ndarray) else value


def as_tensors(arguments: tuple[Any, ...]) -> Any:
    import torch

    return for_each_array(lambda array: torch.from_numpy(array).clone(), arguments)


def as_arrays(value: Any) -> Any:
    """The value with each tensor as a NumPy array. One in host memory is not copied."""
    if type(value) in (list, tuple):
        return type(value)(map(as_arrays, value))
    if not _is_tensor(value):
        return value
    try:
        return value.numpy(force=True)
    except (TypeError, RuntimeError):  # NumPy lacks its type, such as bfloat16, or its layout.
        return f"a tensor of {value.dtype}"


def request_for(
    answer: Any, title: str, inputs: Inputs, expected: Callable[..., Any], tensors: bool = False
) -> Request:
    """Its key covers the answer's code, the exercise's title and the shapes of its inputs."""
    arguments = {"exercise": title, "inputs": described(inputs(0))}
    code, job = identity(answer), Job.of(answer, {})
    sent = {"answer": job.function, "exercise": cloudpickle.dumps((inputs, expected))}
    job = job._replace(function=pickle.dumps(run_trials), arguments={**sent, "tensors": tensors})
    uses_torch = tensors or "torch" in answer.__code__.co_names
    needs = frozenset(["torch"] if uses_torch else [])
    key = experiment_key(code, arguments)
    return Request(answer.__name__, key, arguments, job, code, needs)


def described(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"({', '.join(map(described, value))})"
    if isinstance(value, np.ndarray) or _is_tensor(value):
        return f"{value.dtype}{list(value.shape)}"
    return str(getattr(value, "__name__", value))


def run_trials(answer: bytes, exercise: bytes, tensors: bool) -> dict[str, Any]:
    """Runs in the worker. The first call compiles kernels and fills pools, and is not counted."""
    import cupy

    from lablib.live.failures import explain

    def copied(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(copied, value))
        if isinstance(value, cupy.ndarray):
            return value.get()
        # From the end, since that is what a download writes last.
        return np.flip(np.flip(value).copy()) if isinstance(value, np.ndarray) else value

    function, (inputs, expected) = pickle.loads(answer), pickle.loads(exercise)
    wanted, wrong, times = expected(*inputs(0)), [], []
    for _ in range(1 + TRIALS):
        arguments = as_tensors(inputs(0)) if tensors else inputs(0)
        start = time.perf_counter()
        try:
            with redirect_stdout(io.StringIO()):  # The trace has shown what it prints.
                result = function(*arguments)
        except Exception as error:
            raise explain(error, __file__) from None
        times.append(round(1000 * (time.perf_counter() - start), 4))
        result = as_arrays(result)
        got = copied(result)
        cupy.cuda.Device().synchronize()
        wrong.append(not all(right_parts(got, wanted)))
        for_each_array(_spoil, result)
    return {"trials": TRIALS, "wrong": sum(wrong[1:]), "total_ms": times[1:]}


def _spoil(array: Any) -> None:
    """A pool would hand the next trial this memory, with the right values already in it."""
    if array.flags.writeable:
        array.fill(0)
