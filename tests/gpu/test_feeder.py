"""A vLLM worker's feeder, with no vLLM: prefixes leave the paged cache, and come back from the GPU or the host."""

import numpy as np
import pytest
import torch

from skimrank_engine.base.devices import choose_placement
from skimrank_engine.models.prompts import Prompt
from skimrank_engine.models.segment import text_segment
from skimrank_engine.pairs.windows import NO_DOCUMENT
from skimrank_engine.runtime.interface import Pair
from skimrank_engine.runtime.vllm.feeder import Admitted, Feeder
from skimrank_engine.runtime.vllm.messages import Keep, Parcel, Start, describe
from skimrank_engine.runtime.vllm.receipts import Receipt

pytestmark = pytest.mark.gpu

LAYERS, HEADS, BLOCK, DIM = 2, 2, 16, 16
HEAD, WINDOW = 3, 18
TOKEN_BYTES = LAYERS * 2 * HEADS * DIM * 2
PROMPT = Prompt(text_segment(range(HEAD)), text_segment([7, 8]), 0)
WHOLE, _ = describe(Pair(PROMPT, NO_DOCUMENT), -1, False, None)


def make_feeder(folder, shelf_gpu_tokens):
    """The second of two workers, so that its heads are not the model's first."""
    start = Start({}, str(folder), 2 * shelf_gpu_tokens * TOKEN_BYTES, 1 << 20, -1, {}, keeps_prefixes=True)
    return Feeder(start, choose_placement("cuda", "float16"), first_head=HEADS)


def hold(feeder, number, requests, released=()):
    assert not feeder.hold(Parcel(number, requests, np.zeros((2, DIM), np.float32), {}, released))


def keep(feeder, number, receipts, caches, released=()):
    """Each receipt takes the next tokens of blocks 3 and 1."""
    ends = np.cumsum([receipt.tokens for receipt in receipts])
    keeps = [Keep(receipt.key, end - receipt.tokens, end) for receipt, end in zip(receipts, ends, strict=True)]
    hold(feeder, number, [WHOLE._replace(keep=own) for own in keeps], released)
    feeder.keep([Admitted((number, index), [3, 1], 0) for index in range(len(keeps))], BLOCK, caches)


def tokens_of(cache, blocks):
    return cache.cpu()[blocks].transpose(1, 2).flatten(0, 1)


def random_caches():
    return [torch.randn(4, BLOCK, HEADS, 2 * DIM).half().cuda().transpose(1, 2) for _ in range(LAYERS)]


@pytest.mark.parametrize(("gpu_tokens", "on_gpu"), [(HEAD + WINDOW, 2), (WINDOW, 1), (0, 0)])
def test_a_kept_prefix_comes_back_into_other_blocks(tmp_path, gpu_tokens, on_gpu):
    feeder = make_feeder(tmp_path, gpu_tokens)
    head, prefix = Receipt(HEAD), Receipt(WINDOW)
    before = random_caches()
    keep(feeder, 0, [head, prefix], before)
    assert sum(not entry.values.is_cpu for entry in feeder.shelf.entries.values()) == on_gpu

    request, _ = describe(Pair(PROMPT, NO_DOCUMENT, (), prefix), -1, False, head)
    hold(feeder, 1, [request])
    after = [torch.zeros_like(cache) for cache in before]
    feeder.load([Admitted((1, 0), [0, 2], 0)], BLOCK, after)
    for old, new in zip(before, after, strict=True):
        assert torch.equal(tokens_of(new, [0, 2])[: request.stored], tokens_of(old, [3, 1])[: HEAD + WINDOW])
        assert not tokens_of(new, [0, 2, 1, 3])[request.stored :].any()
    assert not feeder._tiers.gpu.used, "a prefix from the host must not take the visual tokens' room"


def test_a_released_prefix_gives_its_room_on_the_gpu_to_the_next(tmp_path):
    feeder = make_feeder(tmp_path, WINDOW)
    old, new = Receipt(WINDOW), Receipt(WINDOW)
    keep(feeder, 0, [old], random_caches())
    keep(feeder, 1, [new], random_caches(), released=[old.key])
    assert {key: entry.values.is_cpu for key, entry in feeder.shelf.entries.items()} == {new.key: False}


def test_a_step_that_the_connector_never_showed_is_an_error(tmp_path):
    feeder = make_feeder(tmp_path, 0)
    hold(feeder, 0, [WHOLE])
    states = torch.zeros(len(WHOLE.tokens), DIM).half().cuda()
    with pytest.raises(RuntimeError, match="without showing it"):
        feeder.read_out([(0, 0)], np.array([len(states)]), states, states, 1e-6)
