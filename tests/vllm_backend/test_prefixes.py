"""`exact` on a document-first prompt, on one real engine whose two workers each keep their own heads."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from PIL import Image

from files import noise
from reference import Reference
from skimrank import Reranker
from skimrank_engine.runtime.vllm.messages import Ready

pytestmark = pytest.mark.vllm

SETTINGS = {"order": "document-first", "text_as": "tokens"}
# The shelves then have room for 179 tokens of the small model.
HOST_BYTES = 4 << 20


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def vllm(share, store):
    return share("vllm", tensor_parallel_size=2, store=store, host_cache_bytes=HOST_BYTES, **SETTINGS)


@pytest.fixture(scope="module")
def reference(qwen):
    return partial(Reference(qwen).scores, document_first=True)


def test_the_first_query_leaves_the_prefixes_for_the_next(vllm, documents, reference, assert_match, expect_reuse):
    assert_match(vllm.score("ferry fare?", documents), reference("ferry fare?", documents))
    with expect_reuse(vllm, documents):
        assert_match(vllm.score("who pays?", documents), reference("who pays?", documents))
    assert not vllm.engine.model.decoder.layers


def test_prefixes_that_indexing_stored_are_used(vllm, qwen, store, reference, assert_match, expect_reuse):
    pages = [noise(96, 96, 10), "The tenant pays for repairs.", noise(160, 64, 11)]
    with Reranker(qwen, store=store, dtype="float32", **SETTINGS) as other:
        other.index(dict(zip("xyz", pages, strict=True)), prefixes=True)
    vllm.score("fare?", ["a ferry"])
    with expect_reuse(vllm, [*pages, "a ferry"]):  # in one step with a prefix from the shelves
        assert_match(vllm.score("who pays?", [*pages, "a ferry"]), reference("who pays?", [*pages, "a ferry"]))
    assert not vllm.engine.model.decoder.layers


def test_a_reused_id_never_returns_the_old_prefix(vllm, reference, assert_match):
    images = [Image.new("RGB", (96, 96), colour) for colour in ("red", "blue", "white")]
    got = []
    for image in images:
        vllm.index({"page": image})
        got.append([vllm.score("fare?", ids=["page"])[0] for _ in range(2)])
        if image is images[1]:
            vllm.delete(["page"])
    assert_match(*zip(*got, strict=True), reference("fare?", images))


def test_queries_at_once_over_more_than_the_shelves_hold(vllm, reference, assert_match, expect_reuse):
    pages = [noise(192, 128, seed) for seed in range(40, 49)]
    queries = ["fare?", "who pays?"]
    with ThreadPoolExecutor(len(queries)) as pool:
        for query, got in zip(queries, pool.map(lambda query: vllm.score(query, pages), queries), strict=True):
            assert_match(got, reference(query, pages))
    kept = [receipt for receipt in vllm.engine.router.exact(None)._receipts.values() if receipt.is_filled]
    assert len(pages) // 2 <= len(kept) < len(pages)
    with expect_reuse(vllm, pages[-1:]):
        latest = vllm.score("where?", pages[-1:])
    evicted = vllm.score("where?", pages[:2])
    assert_match([*evicted, *latest], reference("where?", [*pages[:2], pages[-1]]))


def test_an_engine_whose_cache_cannot_be_read_runs_without_reuse(vllm, reference, assert_match, monkeypatch):
    """The instruction is new, so that the engine has not kept its head."""
    instruction = "Find the fare."
    pages = {"p": noise(96, 96, 60), "q": "The ferry costs 9 euros.", "r": noise(64, 64, 61)}
    vllm.warm_up()
    monkeypatch.setattr(vllm.engine.backend.engines[None], "ready", Ready(has_plain_cache=False, shelf_bytes=0))
    vllm.index(pages, instruction=instruction, prefixes=True)
    got = vllm.score("fare?", ids=list(pages), instruction=instruction)
    assert_match(got, reference("fare?", list(pages.values()), instruction=instruction))
    route = vllm.engine.router.exact(instruction)
    assert not route.exit.kept_head.is_filled
    assert not route._receipts
