"""The prompt's own words, run through each layer in plain products as it loads. int8 learns two things from them.

One is which channels are large, so that a product's operands can be balanced. The other is the first token's keys and
values. Attention parks most of its weight there, on values that are nearly zero: every later token, in every layer,
would add up the noise that rounding left in them.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from skimrank_kernels import TORCH
from skimrank_kernels.linear import Projection
from skimrank_kernels.products import PlainProducts, Weights

from .description import Description
from .layer import Sizes, make_layer
from .prompts import Prompter
from .segment import Segment, text_segment

_QUERY = "what is it"
# A share of the mean square that every channel is given, since one that these few tokens left idle may not stay so.
_UNSEEN_SHARE = 0.25


def script(prompter: Prompter) -> Segment:
    """A prompt with no document. It must not vary with the order or the request, which share stored prefixes."""
    frame = "".join(prompter.style.frames_for(prompter.style.instruction)["document-first"])
    instruction = prompter.style.instruction + (f' "{_QUERY}"' if prompter.style.question else "")
    return text_segment(prompter.fill(frame, instruction=instruction, query=_QUERY))


class _MeasuredProducts(PlainProducts):
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__(TORCH, dtype)
        self.sizes: Sizes = {}

    def linear(self, weights: Weights) -> Projection:
        def measure_and_multiply(x: Tensor) -> Tensor:
            squares = x[1:].float().square().mean(0)  # the first token's would drown the others'
            self.sizes[weights.weight] = (squares + _UNSEEN_SHARE * squares.mean()).sqrt()
            return F.linear(x, weights.weight, weights.bias)

        return measure_and_multiply

    def _gated(self, weight: Tensor) -> Projection:
        both = self.linear(Weights(weight))
        return lambda x: TORCH.swiglu(both(x))


class Rehearsal:
    def __init__(self, description: Description, first_id: int, x: Tensor, turns: Tensor) -> None:
        """`x` and `turns` are the script's embeddings, and its rotary cosines and sines."""
        self._description = description
        self._first_id = first_id
        self._inputs = {0: x}  # by layer
        self._turns = turns
        self._first_states: dict[int, Tensor] = {}  # [2 * kv_heads, head_dim], by layer

    def run_layer(self, index: int, tensors: dict[str, Tensor]) -> Sizes:
        """Layers come in order."""
        shape = self._description.decoder
        products = _MeasuredProducts(tensors["qkv"].dtype)
        layer = make_layer(self._description, tensors, TORCH, products, {})
        x = self._inputs[index].clone()
        qkv = layer.rotated_qkv(x, None, self._turns)
        by_head = qkv.transpose(0, 1)[None]
        queries, keys, values = by_head.split([shape.heads, shape.kv_heads, shape.kv_heads], dim=1)
        mixed = F.scaled_dot_product_attention(queries, keys, values, is_causal=True, enable_gqa=True)
        x += layer.finish(x, mixed[0].transpose(0, 1).flatten(1))
        self._first_states[index] = qkv[0, shape.heads :].clone()
        self._inputs[index + 1] = x
        return products.sizes

    def restore_first(self, index: int, states: Tensor, ids: Tensor, positions: Tensor) -> None:
        """In a layer's keys and values, [tokens, 2 * kv_heads, head_dim]. Positions are [3, tokens]."""
        is_first = (ids == self._first_id) & (positions[0] == 0)
        states.copy_(torch.where(is_first[:, None, None], self._first_states[index], states))
