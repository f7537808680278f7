import os
import sys
from collections import namedtuple
from contextlib import ExitStack

import pytest
import torch
from hypothesis import settings

import simulated_card
from simulated_card import records

if not torch.cuda.is_available():
    # Triton reads this when a kernel is defined, so it is set before any is imported.
    os.environ["TRITON_INTERPRET"] = "1"

Ran = namedtuple("Ran", "status out err")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--card", choices=simulated_card.CAPABILITIES, help="Run on a simulated card of this kind.")


def pytest_configure(config):
    if config.getoption("numprocesses", None):
        # The workers inherit it. They share the cores, which OpenMP's threads would spend spinning.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    if name := config.getoption("card"):
        simulated_card.install(name)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device, or --card")
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _no_objections():
    """Some faults show only as a record, such as memory that is freed too early."""
    records.clear()
    yield
    assert not records.objections


@pytest.fixture
def card(request):
    """What the simulated card has seen."""
    if not request.config.getoption("card"):
        pytest.skip("needs --card")
    return records


@pytest.fixture(scope="session")
def qwen(tmp_path_factory):
    """The folder of a small random Qwen3-VL."""
    import tiny

    return tiny.save_model(tmp_path_factory.mktemp("qwen"), tiny.config("qwen"))


@pytest.fixture(scope="session")
def smol(tmp_path_factory):
    """The folder of a small random SmolVLM."""
    import tiny

    return tiny.save_model(tmp_path_factory.mktemp("smol"), tiny.config("smol"))


@pytest.fixture(scope="session")
def lora(tmp_path_factory, qwen):
    """The folder of a random adapter for `qwen`."""
    import tiny

    return tiny.save_adapter(tmp_path_factory.mktemp("lora"), qwen)


@pytest.fixture
def load(qwen):
    """Makes rerankers that are closed after the test: on `qwen` in float32 unless told otherwise."""
    from skimrank import Reranker

    with ExitStack() as stack:
        yield lambda model=qwen, **settings: stack.enter_context(Reranker(model, **{"dtype": "float32"} | settings))


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command line in this process, and returns its exit status, output and messages."""
    from skimrank.cli import main

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["skimrank", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        status, (out, err) = stopped.value.code, capsys.readouterr()
        return Ran(1, out, err + status) if isinstance(status, str) else Ran(status or 0, out, err)

    return run
