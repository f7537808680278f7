import json
import subprocess
import sys

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoConfig, AutoModel

from skimrank import SkimrankError
from skimrank_bench.flops import Cost
from skimrank_bench.random_model import SHAPES
from skimrank_bench.text_models import TEXT_MODELS

QWEN = SHAPES["qwen3-vl-2b"]
TOKENS = 200


@pytest.mark.parametrize(
    ("config", "tokens", "estimated", "true"),
    [(QWEN, 290, 0.62, 0.83), (TEXT_MODELS["bge-reranker-v2-gemma"].config, 399, 1.10, 1.59)],
)
def test_the_papers_figures(config, tokens, estimated, true):
    cost = Cost(config)
    assert round(cost.estimated_flops(tokens) / 1e12, 2) == estimated
    assert round(cost.true_flops(tokens) / 1e12, 2) == true


CONFIGS = {name: model.config for name, model in TEXT_MODELS.items() if model.config} | {
    "qwen3-vl": QWEN["text_config"] | {"model_type": "qwen3_vl_text"},
    "smolvlm": SHAPES["smolvlm-256m"]["text_config"],
}


@pytest.mark.parametrize("name", CONFIGS)
def test_the_true_count_is_torchs(name):
    """At the true widths. Eager attention multiplies whole squares, so the masked part is taken off its count."""
    config = AutoConfig.for_model(**CONFIGS[name] | {"num_hidden_layers": 2})
    cost = Cost(config.to_dict())
    with torch.device("meta"):
        model = AutoModel.from_config(config, attn_implementation="eager")
    model.pooler = None
    with FakeTensorMode(allow_non_fake_inputs=True), torch.device("meta"), FlopCounterMode(display=False) as counter:
        model(input_ids=torch.ones(1, TOKENS, dtype=torch.long))
    distance = torch.arange(TOKENS)[:, None] - torch.arange(TOKENS)
    masked = 2 * (distance < 0).sum() if cost.causal else (distance.abs() > 64).sum() * ("modernbert" in name)
    expected = counter.get_total_flops() - 4 * cost.shape.heads * cost.shape.head_dim * int(masked)
    assert cost.true_flops(TOKENS) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("config", [{"model_type": "gpt2"}, QWEN["text_config"] | {"num_experts": 64}])
def test_other_architectures_are_refused(config):
    with pytest.raises(SkimrankError, match="cannot count"):
        Cost(config)


def test_the_command_needs_only_a_configuration(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(QWEN))
    program = "import sys; sys.modules['torch'] = None; from skimrank.cli import main; main()"
    arguments = ["bench", "flops", "--model", tmp_path, "--tokens", "290", "--json"]
    printed = json.loads(subprocess.check_output([sys.executable, "-c", program, *arguments]))
    assert printed["estimated_tflops"] == pytest.approx(0.623, abs=1e-3)
    assert printed["true_tflops"] == pytest.approx(0.827, abs=1e-3)
