"""What reaches the worker with an experiment, and what comes back."""

import importlib
import math
import pickle

import numpy as np
import pytest

import lablib
from lablib.errors import BadType, BadValue, ExperimentFailed
from tests.doubles import cell, pretend_gpu, python
from tests.recordings import key_samples


@pytest.fixture(autouse=True)
def _live(monkeypatch, tmp_path):
    pretend_gpu(monkeypatch, tmp_path)


def work(source):
    return lablib.experiment(cell(source)["work"])


@pytest.mark.parametrize(
    "source",
    [
        "N = [2, 3]\ndef work(): return sum(n * N[0] for n in N) - 4",
        "import os.path as p\nfrom math import floor\ndef work(): return floor(6 + len(p.sep) / 2)",
        "def a(): return b() * 2\ndef b(): return 3\ndef work(): return a()",
        "def f(n): return n * f(n - 1) if n else 1\ndef work(): return f(3)",
        "def work(n=3): return n and n + work(n - 1)",
        "def make(n):\n def f(k): return k and n + f(k - 1)\n return lambda: f(3)\nwork = make(2)",
        "def make():\n def f(): return 6 if f else late\n return f\n late = 1\nwork = make()",
        "def two(): return 2\ndef f(g=two, *, h=abs): return h(-3) * g()\nwork = lambda: f()",
        "import lablib\n@lablib.experiment\ndef part(): return 3\ndef work(): return 2 * part()",
        "import functools\n@functools.cache\ndef f(): return []\nwork = lambda: 6 * (f() is f())",
        "from contextlib import *\n@contextmanager\ndef f(): yield 6\n"
        "def work():\n with f() as n: return n",
        "import functools\ndef twice(f): return functools.wraps(f)(lambda: 2 * f(3))\n"
        "@twice\ndef work(n): return n",
        "import functools\n@functools.cache\ndef f(n): return n and n + f(n - 1)\n"
        "work = lambda: f(3)",
        "import lablib\n@lablib.experiment\ndef f(n): return n and n + f(n - 1)\n"
        "work = lambda: f(3)",
        "import functools\ndef given(f): return functools.wraps(f)(lambda k=3: f(k, 2))\n"
        "@given\ndef work(a=1, b=1): return a * b",
        "import threading\ndef work() -> threading.Lock(): return 6",
        "N = 6\ndef work():\n class Box: n = N\n return Box.n",
    ],
)
def test_globals_helpers_and_closures_travel_with_it(source):
    assert work(source)().value == 6


def test_every_kind_of_parameter_gets_its_argument():
    @lablib.experiment
    def echo(a, /, b=2, *rest, c=3, **more):
        return [a, b, rest, c, more]

    assert echo(1).value == [1, 2, [], 3, {}]
    assert echo(1, 5, 6, 7, c=8, a=9).value == [1, 5, [6, 7], 8, {"a": 9}]


def test_a_result_is_what_json_would_give_back():
    @lablib.experiment
    def arrays(size):
        import numpy as np

        return {1: np.arange(size), "pair": (np.float32(0.5), np.True_)}

    assert arrays(np.int64(2)).value == {"1": [0, 1], "pair": [0.5, True]}


def test_a_function_without_source_still_runs_live():
    scope = {}
    exec("def work(): return 6", scope)
    assert lablib.experiment(scope["work"])().value == 6


@pytest.mark.parametrize(("value", "named"), [("{1}", "set"), ("[float('nan')]", "nan")])
def test_a_result_that_is_not_plain_is_refused(value, named):
    with pytest.raises(BadType, match=f"What an experiment returns .*{named}"):
        work(f"def work(): return {value}")()


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "text"),
    [
        ((), {}, BadType, "missing .*size.* It takes size, note"),
        ((1, 2, 3), {}, BadType, "too many"),
        ((1,), {"sise": 1}, BadType, "sise"),
        ((0,), {}, BadValue, "above zero"),
        ((-4,), {}, BadValue, "above zero"),
        ((1.5,), {}, BadType, "whole number"),
        ((1, object()), {}, BadType, "plain data"),
        ((1, math.inf), {}, BadType, "inf"),
    ],
)
def test_bad_arguments_are_named(args, kwargs, error, text):
    with pytest.raises(error, match=text):
        work("def work(size, note=None): return size")(*args, **kwargs)


@pytest.mark.parametrize(
    "definition",
    [
        "thing = object()",
        "class thing: pass",
        "import functools\nthing = functools.partial(lambda: 1)",
        "import lablib\n@lablib.program\ndef thing(cuda): pass",
    ],
)
def test_what_cannot_travel_is_named(definition):
    with pytest.raises(BadType, match=r"work uses thing .* Make thing inside"):
        work(f"{definition}\ndef work(): return thing")()


def test_what_cannot_be_pickled_is_named():
    with pytest.raises(BadType, match=r"work cannot be sent .*lock.* Make that object inside"):
        work("import threading\ndef work(): return 6\nwork.guard = threading.Lock()")()


def test_helpers_that_call_each_other_are_named():
    with pytest.raises(BadType, match="b and a call each other"):
        work("def a(): return b()\ndef b(): return a()\ndef work(): return a()")()


def test_the_decorator_checks_what_it_is_given():
    with pytest.raises(BadType, match="takes a function, not int"):
        lablib.experiment(3)
    with pytest.raises(BadValue, match="'warp drive' is not a feature"):
        lablib.experiment(needs="warp drive")(lambda: 1)


def test_an_exception_names_the_line_of_the_cell():
    source = """
        import json
        def parse(text):
            return json.loads(text)
        def work():
            return parse("")
    """
    with pytest.raises(ExperimentFailed, match=r"^JSONDecodeError on line 3, return json\.loads"):
        work(source)()


def test_fresh_shares_its_process_with_no_other_experiment():
    def pid():
        import os

        return os.getpid()

    kept, fresh = lablib.experiment(pid), lablib.experiment(fresh=True)(pid)
    assert len({kept().value, fresh().value, kept().value}) == 3


def test_a_script_is_not_run_again_by_the_worker(monkeypatch, tmp_path, capsys):
    source = "print('ran')\nN = 1\ndef helper(): return N\ndef work(): return helper()"
    (tmp_path / "own_script.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    script = importlib.import_module("own_script")
    script.N = 6
    assert lablib.experiment(script.work)().value == 6
    assert capsys.readouterr().out == "ran\n"


def test_the_worker_loads_a_shipped_experiment_without_ipython_or_matplotlib():
    source = """
        import pickle, sys
        import lablib.live.server
        for function in pickle.load(sys.stdin.buffer):
            pickle.loads(function)
        print([name for name in ("IPython", "matplotlib", "lablib.course") if name in sys.modules])
    """
    with python(source) as process:
        pickle.dump([r.job.function for r in key_samples.requests().values()], process.stdin.buffer)
        assert process.communicate()[0] == "[]\n"
