"""A forked child neither keeps an engine alive nor takes its files away. A stand-in plays the engine's host."""

import select
import subprocess
import sys

import psutil
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="vLLM runs only on Linux")

# As the real host does, it leaves when its pipe closes.
HOST = """
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

connection = Connection(int(sys.argv[1]))
connection.send(connection.recv())
with suppress(EOFError):
    connection.recv()
print("the pipe closed", flush=True)
"""

PARENT = """
import os, sys
from skimrank import Reranker
from skimrank_engine.runtime.vllm import backend, process

backend.require = lambda *_: None
process.__package__ = "stand_in"
reranker = Reranker(sys.argv[1], backend="vllm", device="cpu")
folder = reranker.engine.backend._folder
engine = process.EngineProcess("start", folder, os.environ)
if not os.fork():
    sys.exit()
os.wait()
if not (child := os.fork()):
    sys.stdin.read()
    os._exit(0)
print(child, folder.is_dir(), flush=True)
sys.stdin.read()
"""


def test_the_engine_exits_when_its_parent_is_killed_though_a_forked_child_lives(qwen, tmp_path, monkeypatch):
    (tmp_path / "stand_in").mkdir()
    (tmp_path / "stand_in" / "host.py").write_text(HOST)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, "-W", "ignore", "-c", PARENT, qwen]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as parent:
        child, has_folder = parent.stdout.readline().split()
        assert has_folder == "True", "a child's exit removed the engine's files"
        parent.kill()
        assert select.select([parent.stderr], [], [], 30)[0], "the engine's pipe is still open"
        assert parent.stderr.readline() == "the pipe closed\n"
        assert psutil.Process(int(child)).status() != psutil.STATUS_ZOMBIE
