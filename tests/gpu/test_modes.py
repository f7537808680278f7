"""Every mode on a card, against transformers or the CPU."""

import random

import numpy as np
import pytest
import torch

from files import noise
from readouts import with_margin_readout
from reference import Reference
from skimrank import Reranker, SkimrankError
from skimrank.cli.rank import SAMPLES
from skimrank_bench.random_model import random_text

pytestmark = pytest.mark.gpu

QUERY = "bal"
DOCUMENTS = {"text": "bal kul", "image": noise(64, 64), "both": [noise(96, 64, 1), "mira"]}
IDS = list(DOCUMENTS)
TOLERANCE = {"float32": 1e-3, "float16": 0.02, "bfloat16": 0.1}
INT8_TOLERANCE = 0.03


@pytest.fixture(scope="module")
def want(shallow):
    return np.array(Reference(shallow).scores(QUERY, DOCUMENTS.values(), yes_no=True))


def indexed(reranker):
    with_margin_readout(reranker).index(DOCUMENTS)
    return reranker


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_exact_and_fast_match_transformers(load, want, dtype):
    reranker = indexed(load(dtype=dtype))
    np.testing.assert_allclose(reranker.score(QUERY, ids=IDS), want, atol=TOLERANCE[dtype])
    fast = reranker.score(QUERY, ids=IDS, mode="fast")
    np.testing.assert_allclose(fast, want, atol=max(TOLERANCE[dtype], INT8_TOLERANCE))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_query_first_prompt_matches_transformers(load, shallow, dtype):
    got = load(prompt="reranker", dtype=dtype, batch_tokens=8).score(QUERY, list(DOCUMENTS.values()))
    np.testing.assert_allclose(got, Reference(shallow).scores(QUERY, DOCUMENTS.values()), atol=TOLERANCE[dtype])


def test_a_cascade_rescores_the_best(load, want):
    results = indexed(load()).rank(QUERY, ids=IDS, mode="cascade", rescore=1)
    assert [result.mode for result in results] == ["exact", "fast", "fast"]
    np.testing.assert_allclose([r.logit for r in results], want[[r.index for r in results]], atol=TOLERANCE["bfloat16"])


def test_int8_visual_tokens_match_the_cpu(load):
    gpu, cpu = (load(device=device, dtype="float32", visual_tokens="int8") for device in ("cuda", "cpu"))
    np.testing.assert_allclose(*(r.score(QUERY, [DOCUMENTS["both"]]) for r in (gpu, cpu)), atol=0.01)


@pytest.mark.usefixtures("needs_fp8")
def test_fp8_matches_the_cpu_s_rounding(load):
    gpu, cpu = (indexed(load(device=device, fp8=True)) for device in ("cuda", "cpu"))
    for mode in ("exact", "fast"):
        assert np.abs(gpu.score(QUERY, ids=IDS, mode=mode) - cpu.score(QUERY, ids=IDS, mode=mode)).mean() < 0.25


def test_each_card_takes_its_own_kernels(load, card):
    load().score(QUERY, ["bal"])
    hopper = torch.cuda.get_device_capability() == (9, 0)
    assert (bool(card.launches["_gated_product"]), bool(card.launches["_swiglu"])) == (hopper, not hopper)
    if not hopper:
        with pytest.raises(SkimrankError, match="fp8 needs an Ada"):
            load(fp8=True)


@pytest.mark.parametrize("order", ["document-first", "query-first"])
def test_calibration_finds_what_it_does_on_the_cpu(load, order):
    fitted = []
    for device in ("cuda", "cpu"):
        reranker = load(device=device, dtype="float32")
        reranker.index(DOCUMENTS)
        queries = {word: word for word in ("bal", "kul", "mir", "son")}
        run = {query: {"image": 2.0, "both": 1.0} for query in queries}
        calibration = reranker.calibrate(queries, run=run, order=order, depth=1, keep=0.5)
        fitted.append([calibration.readout.error, *reranker.score(QUERY, ids=["image", "both"], mode="fast")])
    np.testing.assert_allclose(*fitted, atol=0.02)


def test_after_warm_up_a_request_captures_nothing_and_waits_only_for_its_results(load, want, card):
    reranker = with_margin_readout(load())
    reranker.warm_up("cascade")
    reranker.score(QUERY, ["loads the last weights"], mode="cascade")
    card.clear()
    got = reranker.score(QUERY, list(DOCUMENTS.values()), mode="fast")  # in two sizes that the tower has not seen
    np.testing.assert_allclose(got, want, atol=TOLERANCE["bfloat16"])
    assert set(card.waits) == {"devices.wait"}
    assert (card.launches["replay"], card.launches["_readout"]) == (1, 0)


@pytest.mark.parametrize("fp8", [False, True])
def test_every_bucket_on_a_real_card_matches_the_cpu(load, request, fp8):
    if request.config.getoption("card"):
        pytest.skip("too large to simulate")
    if fp8:
        request.getfixturevalue("needs_fp8")
    chance = random.Random(0)
    documents = [random_text(5 + n % 40, chance) for n in range(400)] + [noise(1200, 1000)]
    cpu = with_margin_readout(load(device="cpu", fp8=fp8))
    for gpu_bytes in (None, 0):
        gpu = with_margin_readout(load(fp8=fp8, gpu_cache_bytes=gpu_bytes))
        gpu.warm_up("cascade")
        for count, mode in ((401, "exact"), (401, "fast"), (100, "fast"), (7, "fast"), (1, "fast")):
            got, want = (r.score(QUERY, documents[-count:], mode=mode) for r in (gpu, cpu))
            assert np.abs(got - want).mean() < (0.25 if fp8 else 0.05)


@pytest.mark.slow
def test_real_weights_rank_the_samples_as_the_cpu_does():
    """Within the documented 16-bit tolerance of float32."""
    query, samples = "How much is the ferry?", [SAMPLES / "owls.md", SAMPLES / "ferry.txt"]
    name = "HuggingFaceTB/SmolVLM-256M-Instruct"
    with Reranker(name, device="cuda") as gpu, Reranker(name, device="cpu", dtype="float32") as cpu:
        for mode in ("exact", "fast"):
            got, want = (with_margin_readout(r).score(query, samples, mode=mode) for r in (gpu, cpu))
            print(mode, got, want)
            np.testing.assert_allclose(got, want, atol=0.25, rtol=0)
            assert got[1] > got[0]
