"""Child processes, forks, and the end of a parent. A hang shows as a timeout."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from skimrank import SkimrankError
from skimrank_engine.documents import workers

SCENES = Path(__file__).with_name("scenes.py")
SECONDS = 120


@pytest.fixture
def run(tmp_path):
    """Returns a program's status and output, once nothing holds the output open."""
    groups = []

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen([sys.executable, *arguments], env=environment, start_new_session=True, **pipes)
        groups.append(process.pid)
        output, messages = process.communicate(timeout=SECONDS)
        print(messages)
        return process.returncode, output

    yield run
    for group in groups:
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn forkserver", marks=pytest.mark.slow)])
def test_a_new_reranker_works_in_a_child_and_lets_it_exit(run, qwen, tmp_path, method):
    assert run(SCENES, "children", qwen, tmp_path, method)[0] == 0


@pytest.mark.slow
def test_a_child_may_import_skimrank_after_its_parent_computed(run, qwen, tmp_path):
    assert run(SCENES, "imported_after_the_fork", qwen, tmp_path)[0] == 0


def test_an_inherited_reranker_raises_at_once_and_leaves_the_parent_s_whole(run, qwen, tmp_path):
    assert run(SCENES, "inherited", qwen, tmp_path)[0] == 0


@pytest.mark.slow
def test_a_child_s_writes_to_its_parent_s_store_last(run, qwen, tmp_path):
    assert run(SCENES, "same_store", qwen, tmp_path)[0] == 0


@pytest.mark.slow
def test_a_fork_in_the_middle_of_the_parent_s_requests(run, qwen, tmp_path):
    assert run(SCENES, "busy_parent", qwen, tmp_path)[0] == 0


@pytest.mark.slow
def test_a_child_s_exit_leaves_the_scratch_folder(run):
    assert run(SCENES, "scratch")[0] == 0


def test_no_worker_outlives_a_killed_parent_or_holds_its_output(run, tmp_path):
    status, output = run(SCENES, "killed", "", tmp_path)
    assert status == -signal.SIGKILL
    busy, idle = map(int, output.split())
    deadline = time.monotonic() + SECONDS
    for worker in (busy, idle):
        with suppress(psutil.NoSuchProcess):
            while psutil.Process(worker).status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.01)


def test_a_script_needs_no_main_guard_and_a_worker_prints_nothing(run, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from skimrank_engine.documents.workers import in_worker\nprint('once', in_worker(lambda: print('noise') or 7))"
    )
    assert run(script) == (0, "once 7\n")


def test_a_worker_that_gives_no_answer_is_ended(monkeypatch):
    worker = workers.in_worker(os.getpid)
    with monkeypatch.context() as patch:
        patch.setattr(workers, "TIMEOUT_SECONDS", 0.2)
        with pytest.raises(SkimrankError, match="no answer"):
            workers.in_worker(time.sleep, 600)
    assert not psutil.pid_exists(worker)
    with pytest.raises(ZeroDivisionError):
        workers.in_worker(divmod, 1, 0)
    assert workers.in_worker(abs, -1) == 1
