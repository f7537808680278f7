"""A decoder's dimensions, and what a pass through it costs."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class DecoderShape:
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    mlp: int

    @classmethod
    def from_config(cls, text: dict[str, Any]) -> "DecoderShape":
        hidden, heads = text["hidden_size"], text["num_attention_heads"]
        kv_heads, head_dim = text.get("num_key_value_heads") or heads, text.get("head_dim") or hidden // heads
        return cls(text["num_hidden_layers"], hidden, heads, kv_heads, head_dim, text["intermediate_size"])

    def layer_flops(self, tokens: float, before: float = 0, read: float | None = None) -> float:
        """For `tokens` that follow `before` cached ones, of which only `read` go on past attention."""
        projections = 2 * self.hidden * (self.heads + 2 * self.kv_heads) * self.head_dim
        attention = 4 * self.heads * self.head_dim * (before + (tokens + 1) / 2)
        rest = 2 * self.hidden * (self.heads * self.head_dim + 3 * self.mlp)
        return tokens * (projections + attention) + (tokens if read is None else read) * rest

    def executed_flops(self, tokens: float, before: float, depth: int, read: float) -> float:
        return (depth - 1) * self.layer_flops(tokens, before) + self.layer_flops(tokens, before, read)

    def prefix_channels(self, layers: int) -> int:
        """The numbers in a token's keys and values."""
        return layers * 2 * self.kv_heads * self.head_dim

    def prefix_token_bytes(self, itemsize: int | None = None) -> int:
        """A token's keys and values in one layer. With no `itemsize` they are int8, with a float32 scale a head."""
        return 2 * self.kv_heads * (self.head_dim * itemsize if itemsize else self.head_dim + 4)
