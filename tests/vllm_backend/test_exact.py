"""`exact` mode on one real engine with named adapters, against the native backend and transformers."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import tiny
from files import noise
from reference import Reference
from skimrank import Reranker, SkimrankError
from skimrank_engine.pairs.corpus import owners_of

pytestmark = pytest.mark.vllm

QUERY = "ferry fare?"


@pytest.fixture(scope="module")
def adapters(tmp_path_factory, qwen):
    uneven = {"use_rslora": True, "rank_pattern": {"q_proj": 2}, "alpha_pattern": {"up_proj": 1}}
    options = {"wide": {"r": 64, "lora_alpha": 32}, "uneven": uneven, "narrow": {"target_modules": ["v_proj"]}}
    return {
        name: tiny.save_adapter(tmp_path_factory.mktemp(name), qwen, seed, **own)
        for seed, (name, own) in enumerate(options.items())
    }


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def vllm(share, adapters, store):
    return share("vllm", adapters=adapters, store=store)


@pytest.fixture(scope="module")
def native(share):
    return share("native")


def counted(reranker, name, *arguments, **options):
    """The logits, and how much one of the backend's counts rose."""
    counts = reranker.engine.backend.counts
    before = counts[name]
    return reranker.score(*arguments, **options), counts[name] - before


def logits(results):
    return [result.logit for result in sorted(results, key=lambda result: result.index)]


def test_text_and_several_images(vllm, native, qwen, documents, assert_match):
    assert_match(vllm.score(QUERY, documents), native.score(QUERY, documents), Reference(qwen).scores(QUERY, documents))


def test_requests_carry_handles_to_documents_that_another_reranker_indexed(vllm, qwen, store, assert_match):
    vllm.warm_up()
    fresh = [noise(96, 96, 10), noise(160, 64, 11)]
    with Reranker(qwen, store=store, dtype="float32") as other:
        other.index(dict(zip("xy", fresh, strict=True)))
    got, enclosed = counted(vllm, "enclosed_entries", QUERY, ids=["x", "y"])
    assert_match(got, Reference(qwen).scores(QUERY, fresh))
    assert enclosed == 0


def test_candidates_share_the_query_through_the_prefix_cache(vllm, qwen, documents, assert_match):
    query = "which of these tells the fare of the ferry to the island? " * 2
    head = len(vllm.engine.router.whole(None).prompt(query).head)
    want = Reference(qwen).scores(query, documents)
    got, first = counted(vllm, "cached_tokens", query, documents)
    assert_match(got, want)
    assert first >= (len(documents) - 1) * (head // 32 * 32) > 0
    # This hit ends within an image, so the worker supplies only the rest of its visual tokens.
    got, second = counted(vllm, "cached_tokens", query, documents)
    assert_match(got, want)
    assert second > len(documents) * head


def test_adapters_share_an_engine_but_no_cached_block(vllm, load, qwen, adapters, documents, assert_match):
    names = [None, *adapters] * 2
    with ThreadPoolExecutor(len(names)) as pool:
        scores = list(pool.map(lambda name: logits(vllm.rank(QUERY, documents, adapter=name)), names))
    for name, got, again in zip(names, scores, scores[len(names) // 2 :], strict=False):
        merged = load(adapter=adapters.get(name), text_as="tokens").score(QUERY, documents)
        assert_match(got, again, merged, Reference(qwen, adapters.get(name)).scores(QUERY, documents))
        assert name is None or np.abs(np.subtract(got, scores[0])).max() > 0.01


def test_a_reused_id_never_returns_the_old_score(vllm, qwen, assert_match):
    """The images have one size, so their prompts have the same token ids, and every block of the first is cached."""
    images, got = [Image.new("RGB", (256, 256), colour) for colour in ("red", "blue", "white")], []
    for image in images[:2]:
        vllm.index({"page": image})
        got += [vllm.score(QUERY, ids=["page"])[0]]
    vllm.delete(["page"])
    with pytest.raises(SkimrankError, match="unknown id"):
        vllm.score(QUERY, ids=["page"])
    vllm.index({"page": images[2]})
    got += [vllm.score(QUERY, ids=["page"])[0]]
    want = Reference(qwen).scores(QUERY, images)
    assert np.diff(np.sort(want)).min() > 0.005
    assert_match(got, want)


@pytest.mark.parametrize(("fault", "seed"), [("deleted", 30), ("swapped", 40)])
def test_entries_that_the_disk_has_lost_are_sent_instead(vllm, qwen, fault, seed, assert_match):
    images = [noise(128, 96, seed), noise(128, 96, seed + 1)]
    entries = [entry for image in images for entry in stored_entries(vllm, image)]
    paths = [vllm.engine.store.disk.path(entry.source, entry.key) for entry in entries]
    if fault == "deleted":
        paths[0].unlink()
    else:
        shutil.copy(paths[1], paths[0])
    got, enclosed = counted(vllm, "enclosed_entries", QUERY, images)
    assert_match(got, Reference(qwen).scores(QUERY, images))
    assert enclosed == 1


def stored_entries(reranker, image):
    """Encodes the image into the store and this process's memory, unseen by the worker."""
    (candidate,) = reranker.engine.corpus.inline([image])
    return reranker.engine.encoder.features(candidate.outline.split(4096), owners_of([candidate]))[0]


def test_many_batches_and_a_cut_image(vllm, native, assert_match):
    pages = [noise(320, 32 * (1 + seed % 9), seed) for seed in range(60)]
    for options in ({}, {"max_document_tokens": 27}):
        assert_match(logits(vllm.rank("many", pages, **options)), logits(native.rank("many", pages, **options)))
