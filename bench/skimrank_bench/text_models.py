"""The text rerankers that skimrank is timed against."""

from typing import Any, NamedTuple

USUAL_TOKENS = 350  # of a BEIR pair, for a model that RenderRank gives no figure for


class TextModel(NamedTuple):
    hub_name: str
    tokens: int  # a BEIR pair's mean: RenderRank's figure for this model or one with its tokenizer
    config: dict[str, Any] | None = None  # its true shape, where that is known


def _config(family: str, layers: int, hidden: int, heads: int, mlp: int, words: int, **more: Any) -> dict[str, Any]:
    sizes = {"num_hidden_layers": layers, "hidden_size": hidden, "num_attention_heads": heads, "intermediate_size": mlp}
    return {"model_type": family, **sizes, "vocab_size": words, **more}


_QWEN = {"num_key_value_heads": 8, "head_dim": 128, "rms_norm_eps": 1e-6}
_GEMMA = {"num_key_value_heads": 1, "head_dim": 256, "rms_norm_eps": 1e-6}

TEXT_MODELS = {
    model.hub_name.partition("/")[2]: model
    for model in (
        TextModel("Qwen/Qwen3-Reranker-0.6B", 439, _config("qwen3", 28, 1024, 16, 3072, 151_669, **_QWEN)),
        TextModel("Qwen/Qwen3-Reranker-4B", 439, _config("qwen3", 36, 2560, 32, 9728, 151_669, **_QWEN)),
        TextModel("BAAI/bge-reranker-v2-gemma", 399, _config("gemma", 18, 2048, 8, 16384, 256_000, **_GEMMA)),
        TextModel(
            "BAAI/bge-reranker-v2-m3",
            409,
            _config("xlm-roberta", 24, 1024, 16, 4096, 250_002, max_position_embeddings=8194),
        ),
        TextModel(
            "Alibaba-NLP/gte-reranker-modernbert-base",
            USUAL_TOKENS,
            _config("modernbert", 22, 768, 12, 1152, 50_368, local_attention=128),
        ),
        TextModel("nlpai-lab/LAMAR-600m", 409),
        TextModel("zeroentropy/zerank-2", 381),
        TextModel("cross-encoder/ms-marco-MiniLM-L6-v2", USUAL_TOKENS, _config("bert", 6, 384, 12, 1536, 30_522)),
    )
}
