"""What the other families and image queries ask of a card's graphs."""

import numpy as np
import pytest

import tiny
from files import noise
from skimrank import Reranker

pytestmark = pytest.mark.gpu

DOCUMENTS = ["bal kul", "mira"]


def assert_as_on_the_cpu(folder, queries, **settings):
    with (
        Reranker(folder, dtype="float32", **settings) as gpu,
        Reranker(folder, dtype="float32", device="cpu", **settings) as cpu,
    ):
        for query in queries:
            np.testing.assert_allclose(gpu.score(query, DOCUMENTS), cpu.score(query, DOCUMENTS), atol=5e-3)


def test_a_two_layer_head_is_replayed_and_an_image_query_goes_round_the_graph(tmp_path):
    config = tiny.jina_config()
    config["text_config"]["num_hidden_layers"] = 1
    assert_as_on_the_cpu(tiny.save_model(tmp_path, config), ["bal", noise(56, 56, 1), noise(56, 56, 2), "kul"])


def test_a_text_only_model_whose_prompt_has_no_head(tmp_path):
    folder = tiny.save_model(tmp_path, tiny.text_config("llama", num_hidden_layers=1))
    assert_as_on_the_cpu(folder, ["bal", "kul"], template="{document}\nQ: {query}", answers="Yes,No")
