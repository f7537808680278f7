import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture
def released(tmp_path):
    """A copy of the store of a released format. Never write the fixtures again: they are what users have on disk."""
    return lambda version, name="store": shutil.copytree(HERE / f"format-{version}" / "store", tmp_path / name)


@pytest.fixture
def visit():
    """Runs a function of visitor.py, after the shell command `mount` in a private namespace, and returns its output."""

    def run(*arguments, mount=None):
        before = ["unshare", "-rm", "sh", "-c", f'{mount} && exec "$@"', "sh"] if mount else []
        if mount and (not shutil.which("unshare") or subprocess.run([*before, "true"]).returncode):
            pytest.skip("needs a private mount namespace")
        command = [*before, sys.executable, HERE / "visitor.py", *arguments]
        ran = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert (ran.returncode, ran.stderr) == (0, "")
        return ran.stdout

    return run
