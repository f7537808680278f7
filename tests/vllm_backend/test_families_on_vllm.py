"""The families besides Qwen3-VL, and image queries, on real engines."""

import pytest

from files import noise
from published import Original
from readouts import with_margin_readout

pytestmark = pytest.mark.vllm

TEXTS = ["The ferry costs 4 euros.", "Barn owls hunt at dusk.", "bal dor " * 40]


@pytest.fixture
def start(load, on_cpu, tmp_path):
    def start(name, **settings):
        original = Original(name, tmp_path)
        settings = original.settings | {"backend": "vllm", "device": "cpu", "vllm_options": on_cpu} | settings
        return original, load(original.folder, **settings)

    return start


@pytest.mark.parametrize(
    "name",
    ["bare-qwen3", *(pytest.param(name, marks=pytest.mark.slow) for name in ("mxbai-rerank-base-v2", "llama-3"))],
)
def test_a_text_only_model(start, assert_match, name):
    original, reranker = start(name)
    for query in ("ferry fare?", "owls"):
        assert_match(reranker.score(query, TEXTS), original.scores(query, TEXTS))


@pytest.mark.slow
def test_a_template_that_starts_with_the_document_in_exact_and_fast(start, load, assert_match):
    settings = {"template": "{document}\nQuestion: {query}\nAnswer:"}
    original, reranker = start("llama-3", **settings)
    native = with_margin_readout(load(original.folder, **original.settings | settings))
    with_margin_readout(reranker)
    for query, mode in (("ferry fare?", "exact"), ("owls", "exact"), ("owls", "fast")):
        assert_match(reranker.score(query, TEXTS, mode=mode), native.score(query, TEXTS, mode=mode))


@pytest.mark.parametrize("name", ["jina-reranker-m0", pytest.param("Qwen3-VL-Reranker", marks=pytest.mark.slow)])
def test_image_queries_of_one_size_are_told_apart(start, assert_match, name):
    """The first has them after the document, on kept prefixes. The second has them before it, in vLLM's own cache."""
    original, reranker = start(name)
    documents = [TEXTS[0], noise(150, 170), [noise(90, 200, 1), "A caption."]]
    for query in (noise(300, 280, 2), noise(300, 280, 3), [noise(300, 280, 3), "Like this?"], "ferry fare?"):
        assert_match(reranker.score(query, documents), original.scores(query, documents))
