import os
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from files import noise

PLUGIN = Path(__file__).with_name("cpu_plugin")


@pytest.fixture(scope="module")
def on_cpu():
    """Processes started meanwhile can run vLLM's CUDA wheel on the CPU. Yields the engine arguments for that."""

    if not find_spec("vllm"):
        pytest.fail('these tests need real vLLM: pip install ".[vllm]"')
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(PLUGIN)
        patch.setenv("PYTHONPATH", str(PLUGIN), prepend=os.pathsep)
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or every start compiles vLLM's sources again
        for name, value in {
            "CUDA_VISIBLE_DEVICES": "",
            "TORCHDYNAMO_DISABLE": "1",
            "TRITON_INTERPRET": "1",
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
            "VLLM_TARGET_DEVICE": "cpu",
        }.items():
            patch.setenv(name, value)
        yield {"enforce_eager": True, "block_size": 32}


@pytest.fixture(scope="module")
def share(qwen, on_cpu):
    """Makes rerankers that a module's tests share, since an engine is slow to start."""
    from skimrank import Reranker

    def make(backend, **settings):
        settings |= {"vllm_options": on_cpu} if backend == "vllm" else {}
        return stack.enter_context(Reranker(qwen, backend=backend, device="cpu", dtype="float32", **settings))

    with ExitStack() as stack:
        yield make


@pytest.fixture(scope="session")
def documents():
    return [
        '"The ferry costs 4 euros."',
        noise(150, 70),
        [noise(64, 200, 1), noise(96, 32, 2), noise(305, 30, 3)],
        ["A caption, which follows its image.", noise(256, 192, 4)],
    ]


@pytest.fixture
def expect_reuse(monkeypatch):
    """Within it, one query must find these documents' prefixes, and so need none of their visual tokens."""

    @contextmanager
    def expect(reranker, documents):
        engine = reranker.engine
        route, prompt = engine.router.choose("a query", None, None)
        windows = [window for own in route.windows(prompt, list(engine.corpus.inline(documents))) for window in own]
        before = engine.backend.counts["cached_tokens"]

        def features(wanted, *_):
            assert not wanted
            return []

        with monkeypatch.context() as patch:
            patch.setattr(engine.encoder, "features", features)
            yield
        assert prompt.lead > 0
        reused = sum(len(prompt.head) + len(window) + prompt.lead for window in windows)
        assert engine.backend.counts["cached_tokens"] - before >= reused

    return expect


@pytest.fixture(scope="session")
def assert_match():
    def check(got, *wanted):
        for want in wanted:
            assert np.ptp(want) > 0.05, "the documents must score apart for this to show anything"
            np.testing.assert_allclose(got, want, atol=1e-3, rtol=0)
            print(f"largest difference {np.abs(np.subtract(got, want)).max():.1e}")

    return check
