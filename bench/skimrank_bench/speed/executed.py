"""The FLOPs that skimrank spends on one query's pairs."""

from collections.abc import Sequence

from skimrank_engine.models.shape import DecoderShape
from skimrank_engine.runtime.interface import Pair
from skimrank_engine.scoring.routes import Route


def executed_flops(shape: DecoderShape, pairs: Sequence[Pair], route: Route) -> float:
    """Over prefixes only the tails run; otherwise the prompt's head runs once. Codes are taken to be decoded."""
    exit_ = route.exit
    prompt = pairs[0].prompt
    head = len(prompt.head)
    tail = len(prompt.tail) - prompt.lead
    read = tail if exit_.pooled else 1
    if route.prefixes:
        band = exit_.depth - exit_.first
        own = sum(shape.executed_flops(tail, head + route.prefixes.tokens(pair.window), band, read) for pair in pairs)
        stand_in = exit_.stand_in.values.shape[2] if exit_.stand_in else 0
        return own + exit_.first * shape.layer_flops(tail, head + stand_in)
    own = sum(shape.executed_flops(len(pair.window) + tail, head, exit_.depth, read) for pair in pairs)
    return own + shape.executed_flops(head, 0, exit_.depth, 0)


def building_flops(shape: DecoderShape, pairs: Sequence[Pair]) -> float:
    """Of `exact`'s prefixes. The last layer stops once it has its keys and values."""
    head = len(pairs[0].prompt.head)
    projections = 2 * shape.hidden * (shape.heads + 2 * shape.kv_heads) * shape.head_dim
    lengths = [len(pair.window) + pair.prompt.lead for pair in pairs]
    return sum((shape.layers - 1) * shape.layer_flops(tokens, head) + tokens * projections for tokens in lengths)
