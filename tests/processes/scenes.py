"""Programs that start, fork and end, each run in an interpreter of its own: `scenes.py SCENE MODEL FOLDER`."""

import asyncio
import multiprocessing
import os
import signal
import sys
import threading
import time
from pathlib import Path

import pytest

from files import noise, pdf

DOCUMENTS = ["bal den", pdf(["fir"]), noise(64, 64)]


def load(model, **settings):
    from skimrank import Reranker

    return Reranker(model, dtype="float32", device="cpu", max_pixels=16_384, **settings)


def fork(function):
    """Returns what waits for the child, which leaves as a program does: through its exit handlers."""
    if child := os.fork():
        return lambda: os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    function()
    sys.exit()


def compute_with_threads():
    import torch

    torch.set_num_threads(2)
    assert (torch.ones(600, 600).exp() @ torch.ones(600, 600)).sum() > 0


def scored_in_child(model, want):
    assert load(model).score("fare?", DOCUMENTS) == pytest.approx(want, abs=1e-4)  # and never closed


def children(model, _, methods):
    compute_with_threads()
    want = load(model).score("fare?", DOCUMENTS)
    for method in methods.split():
        for daemon in (False, True):
            context = multiprocessing.get_context(method)
            child = context.Process(target=scored_in_child, args=[model, want], daemon=daemon)
            child.start()
            child.join()
            assert child.exitcode == 0, (method, daemon)


def imported_after_the_fork(model, _):
    import torch

    def in_child():
        reranker = load(model)
        torch.ones(600, 600).exp()  # as large as a real model's weights
        assert len(reranker.rank("fare?", DOCUMENTS)) == 3
        assert reranker.engine.scheduler.call(torch.get_num_threads) == 2

    compute_with_threads()
    assert fork(in_child)() == 0


def inherited(model, folder):
    from skimrank import SkimrankError

    reranker = load(model, store=folder)
    reranker.index({"deck": DOCUMENTS[1]})
    want = asyncio.run(reranker.arank("fare?", ids=["deck"]))

    def use():
        for call in (
            lambda: reranker.rank("fare?", DOCUMENTS),
            lambda: asyncio.run(reranker.arank("fare?", ids=["deck"])),
            lambda: reranker.index({"other": "bal"}),
            lambda: reranker.delete(["deck"]),
            lambda: list(reranker.ids()),
            reranker.count,
            reranker.warm_up,
        ):
            with pytest.raises(SkimrankError, match="before the process forked"):
                call()
        reranker.close()

    for function in (use, lambda: None):
        assert fork(function)() == 0
        assert reranker.rank("fare?", ids=["deck"]) == want
    reranker.index({"second": pdf(["gul"])})
    assert load(model, store=folder).count() == 2


def same_store(model, folder):
    """The parent closes the store while its child has it open, and the child then writes and is killed."""
    reranker = load(model, store=folder)
    reranker.index({"first": "bal"})
    opened, closed = multiprocessing.Event(), multiprocessing.Event()

    def in_child():
        own = load(model, store=folder)
        opened.set()
        closed.wait()
        own.index({"second": "den"})
        os.kill(os.getpid(), signal.SIGKILL)

    wait = fork(in_child)
    opened.wait()
    reranker.close()
    closed.set()
    assert wait() == -signal.SIGKILL
    assert load(model, store=folder).count() == 2


def busy_parent(model, _):
    reranker = load(model)
    want = reranker.score("fare?", DOCUMENTS)
    done = threading.Event()

    def keep_busy():
        while not done.is_set():
            reranker.score("fare?", [pdf([str(time.time())]), *(f"bal {time.time() + step}" for step in range(50))])

    thread = threading.Thread(target=keep_busy)
    thread.start()
    for _ in range(4):
        assert fork(lambda: scored_in_child(model, want))() == 0
    done.set()
    thread.join()


def scratch(*_):
    from skimrank_engine.base.forks import scratch_folder

    folder, remove = scratch_folder(scratch)
    assert fork(lambda: None)() == 0
    assert Path(folder).is_dir()
    remove()
    assert not Path(folder).exists()


def killed(_, folder):
    """With one worker in a call, one idle, and a forked child that lives on."""
    from skimrank_engine.documents import workers

    def hang(path):
        Path(path).write_text(str(os.getpid()))
        time.sleep(600)

    def linger():
        os.closerange(0, 3)
        time.sleep(600)

    workers._slots = threading.Semaphore(2)
    busy = Path(folder) / "busy"
    threading.Thread(target=workers.in_worker, args=[hang, busy]).start()
    while not busy.exists() or not busy.read_text():
        time.sleep(0.01)
    print(busy.read_text(), workers.in_worker(os.getpid), flush=True)
    fork(linger)
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
