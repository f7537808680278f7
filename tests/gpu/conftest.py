"""These tests run on a real card, and with --card on a simulated one, whose kernels are slow: so all is tiny."""

from functools import partial

import pytest
import torch

import tiny
from skimrank_engine.models import model
from skimrank_engine.runtime import graphs
from skimrank_kernels import sequences


@pytest.fixture(scope="session")
def shallow(tmp_path_factory):
    """The folder of a two-layer Qwen3-VL."""
    config = tiny.config("qwen")
    config["text_config"] |= {"num_hidden_layers": 2, "num_key_value_heads": 1}
    config["vision_config"] |= {"depth": 1, "deepstack_visual_indexes": [0]}
    return tiny.save_model(tmp_path_factory.mktemp("shallow"), config)


@pytest.fixture
def load(load, shallow):
    """With the shorter of its prompts, in the card's usual dtype."""
    return partial(load, shallow, prompt="yes-no", dtype="bfloat16")


@pytest.fixture(autouse=True)
def _short_sequences(request, monkeypatch):
    if request.config.getoption("card"):
        monkeypatch.setattr(graphs, "BUCKETS", (40, 120))
        for module in (sequences, model):
            monkeypatch.setattr(module, "LONG_FROM", 48)


@pytest.fixture
def needs_fp8():
    if torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("needs FP8")
