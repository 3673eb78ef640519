import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from lablib.errors import Unavailable
from lablib.loading.compiled import c_library

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler"
)

SOURCE = "int answer(void) { return 42; }"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "mes données"))
    return tmp_path / "mes données" / "lablib"


def test_a_library_is_built_once(monkeypatch):
    c_library(SOURCE)
    monkeypatch.setenv("PATH", "")
    assert c_library(SOURCE).answer() == 42


def test_changed_source_is_built_again():
    assert [c_library(SOURCE.replace("42", n)).answer() for n in "12"] == [1, 2]


def test_builds_at_the_same_time_leave_one_file(cache):
    with ThreadPoolExecutor(4) as pool:
        assert [library.answer() for library in pool.map(c_library, [SOURCE] * 4)] == [42] * 4
    assert len(list(cache.iterdir())) == 1


@pytest.mark.parametrize("kept", [0, 2000])
def test_a_library_that_was_cut_short_is_replaced(cache, kept):
    script = f"from lablib.loading.compiled import c_library; c_library({SOURCE!r})"
    subprocess.run([sys.executable, "-c", script], check=True)
    (library,) = cache.iterdir()
    library.write_bytes(library.read_bytes()[:kept])
    assert c_library(SOURCE).answer() == 42
    assert library.stat().st_size > kept


def test_a_cache_that_cannot_be_written_is_done_without(cache):
    cache.parent.write_text("a file in the way")
    assert c_library(SOURCE).answer() == 42


def test_with_nowhere_to_build_it_says_so(cache, monkeypatch):
    cache.parent.write_text("a file in the way")
    monkeypatch.setattr(tempfile, "tempdir", str(cache))
    with pytest.raises(Unavailable, match="Set XDG_CACHE_HOME"):
        c_library(SOURCE)


def test_with_no_compiler_it_says_so(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(Unavailable, match=r"no C compiler on PATH\. Install gcc"):
        c_library(SOURCE)


def test_a_failed_build_quotes_the_compiler_and_keeps_nothing(cache):
    with pytest.raises(Unavailable, match=r"absent\.h"):
        c_library("#include <absent.h>")
    assert not list(cache.iterdir())
