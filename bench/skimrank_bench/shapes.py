"""The configurations of published models, for checkpoints with random weights."""

import copy
from typing import Any

SHAPES: dict[str, dict[str, Any]] = {
    "qwen3-vl-2b": {
        "model_type": "qwen3_vl",
        "tie_word_embeddings": True,
        "text_config": {
            "num_hidden_layers": 28,
            "hidden_size": 2048,
            "num_attention_heads": 16,
            "num_key_value_heads": 8,
            "head_dim": 128,
            "intermediate_size": 6144,
            "vocab_size": 151936,
            "max_position_embeddings": 262144,
            "rms_norm_eps": 1e-6,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 5e6,
                "mrope_section": [24, 20, 20],
                "mrope_interleaved": True,
            },
        },
        "vision_config": {
            "depth": 24,
            "hidden_size": 1024,
            "num_heads": 16,
            "intermediate_size": 4096,
            "out_hidden_size": 2048,
            "patch_size": 16,
            "spatial_merge_size": 2,
            "deepstack_visual_indexes": [5, 11, 17],
        },
    },
    "smolvlm-256m": {
        "model_type": "idefics3",
        "tie_word_embeddings": False,
        "scale_factor": 4,
        "text_config": {
            "model_type": "llama",
            "num_hidden_layers": 30,
            "hidden_size": 576,
            "num_attention_heads": 9,
            "num_key_value_heads": 3,
            "head_dim": 64,
            "intermediate_size": 1536,
            "vocab_size": 49280,
            "max_position_embeddings": 8192,
            "rms_norm_eps": 1e-5,
            "rope_parameters": {"rope_type": "default", "rope_theta": 1e5},
        },
        "vision_config": {
            "num_hidden_layers": 12,
            "hidden_size": 768,
            "num_attention_heads": 12,
            "intermediate_size": 3072,
            "image_size": 512,
            "patch_size": 16,
            "layer_norm_eps": 1e-6,
        },
    },
    "jina-reranker-m0": {
        "model_type": "qwen2_vl",
        "architectures": ["JinaVLForRanking"],
        "tie_word_embeddings": True,
        "text_config": {
            "num_hidden_layers": 28,
            "hidden_size": 1536,
            "num_attention_heads": 12,
            "num_key_value_heads": 2,
            "intermediate_size": 8960,
            "vocab_size": 151936,
            "max_position_embeddings": 32768,
            "rms_norm_eps": 1e-6,
            "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]},
        },
        "vision_config": {"depth": 32, "embed_dim": 1280, "num_heads": 16, "mlp_ratio": 4, "hidden_size": 1536},
    },
    "qwen3-reranker-0.6b": {
        "model_type": "qwen3",
        "tie_word_embeddings": True,
        "num_hidden_layers": 28,
        "hidden_size": 1024,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "intermediate_size": 3072,
        "vocab_size": 151669,
        "max_position_embeddings": 40960,
        "rms_norm_eps": 1e-6,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
    },
}
# Every part of Qwen3-VL, with next to no arithmetic.
SHAPES["tiny"] = copy.deepcopy(SHAPES["qwen3-vl-2b"])
SHAPES["tiny"]["text_config"] |= {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "intermediate_size": 96,
    "vocab_size": 1024,
}
SHAPES["tiny"]["text_config"]["rope_parameters"] |= {"mrope_section": [6, 5, 5], "rope_theta": 1000.0}
SHAPES["tiny"]["vision_config"] |= {
    "depth": 1,
    "hidden_size": 32,
    "num_heads": 1,
    "intermediate_size": 64,
    "out_hidden_size": 64,
    "deepstack_visual_indexes": [0],
}
