"""Which files count as the user's own."""

import pytest

from streamsan.program.packages import is_own


@pytest.mark.parametrize(
    "file", ["torch/_tensor.py", "IPython/core/interactiveshell.py", "_pytest/python.py"]
)
def test_a_package_that_pip_put_in_any_folder_is_not_the_users(tmp_path, file):
    installed = tmp_path / "target" / file
    installed.parent.mkdir(parents=True)
    installed.touch()
    assert not is_own(str(installed))
    assert is_own(str(tmp_path / "job.py"))
