"""Small random checkpoints, with weights large enough that every part of the model moves the score."""

import copy

import torch

from skimrank_bench.plain_models import load_plain
from skimrank_bench.random_model import SHAPES, random_model

_TEXT = {"num_hidden_layers": 5, "hidden_size": 64, "intermediate_size": 96, "vocab_size": 1024, "head_dim": 32}


def library_config(family):
    """Qwen2.5-VL and GLM-4.1V, with their real counts of query heads to a KV head."""
    glm = family == "glm4v"
    heads = 16 if glm else 7
    rope = {"rope_type": "default", "rope_theta": 1000.0, "mrope_section": [2, 1, 1] if glm else [2, 3, 3]}
    text = _TEXT | {"hidden_size": 16 * heads, "num_attention_heads": heads, "num_key_value_heads": 1, "head_dim": 16}
    text |= {"rope_parameters": rope | ({"partial_rotary_factor": 0.5} if glm else {})}
    text |= {"rms_norm_eps": 1e-5, "max_position_embeddings": 32768, "bos_token_id": None, "eos_token_id": None}
    vision = {"depth": 2, "hidden_size": 32, "num_heads": 2, "intermediate_size": 48, "out_hidden_size": 16 * heads}
    vision |= {"patch_size": 14, "spatial_merge_size": 2} | ({} if glm else {"fullatt_block_indexes": [1]})
    return {"model_type": family, "tie_word_embeddings": False, "text_config": text, "vision_config": vision}


def text_config(family, **more):
    """Qwen3, Qwen2 or Llama."""
    text = _TEXT | {"model_type": family, "num_hidden_layers": 3, "num_attention_heads": 4, "num_key_value_heads": 2}
    text |= {"max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "bos_token_id": None, "eos_token_id": None}
    return text | {"rope_parameters": {"rope_type": "default", "rope_theta": 1000.0}} | more


def qwen2_vl_config(**more):
    whole = library_config("qwen2_vl")
    whole["text_config"]["num_hidden_layers"] = 3
    return whole | {"vision_config": {"depth": 1, "embed_dim": 32, "num_heads": 2, "hidden_size": 112}} | more


def jina_config():
    return qwen2_vl_config(architectures=["JinaVLForRanking"], tie_word_embeddings=True)


def config(family, tied=None):
    whole = copy.deepcopy(SHAPES["qwen3-vl-2b" if family == "qwen" else "smolvlm-256m"])
    text, vision = whole["text_config"], whole["vision_config"]
    text |= _TEXT
    if family == "qwen":
        text |= {"num_attention_heads": 4, "num_key_value_heads": 2}
        text["rope_parameters"] |= {"mrope_section": [6, 5, 5], "rope_theta": 1000.0}
        vision |= {"depth": 4, "hidden_size": 48, "num_heads": 2, "intermediate_size": 64, "out_hidden_size": 64}
        vision |= {"deepstack_visual_indexes": [0, 1, 2], "num_position_embeddings": 64}
    else:
        text |= {"num_attention_heads": 3, "num_key_value_heads": 1, "hidden_size": 48}
        vision |= {"num_hidden_layers": 1, "hidden_size": 16, "num_attention_heads": 1, "intermediate_size": 32}
    if tied is not None:
        whole["tie_word_embeddings"] = text["tie_word_embeddings"] = tied
    return whole


def save_model(folder, whole, seed=0, **saving):
    model = random_model(whole, folder, torch.float32, seed)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.ndim > 1:
                weight.normal_(0, weight[0].numel() ** -0.5)
            else:
                weight.normal_(0 if name.endswith("bias") else 1, 0.2)
    model.save_pretrained(folder, **saving)
    return folder


def save_adapter(folder, model_folder, seed=1, part=lambda model: model, **options):
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(seed)
    targets = r"((.*(language|text)_)?model\.)?layers.*\.(q|k|v|o|gate|up|down)_proj"
    lora = LoraConfig(**{"r": 8, "lora_alpha": 4, "target_modules": targets, "init_lora_weights": False} | options)
    get_peft_model(part(load_plain(model_folder, torch.float32)), lora).save_pretrained(folder)
    return folder
