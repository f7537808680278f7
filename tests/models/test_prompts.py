"""Token ids and tensor names, against what Qwen published."""

import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from files import noise
from qwen_facts import CARD, CHARACTERS, FOLDER, tensor_shapes, whole_prompt
from skimrank_bench.random_model import SHAPES, random_model
from skimrank_engine.documents.plan import plan_document
from skimrank_engine.documents.source import Limits, read_source
from skimrank_engine.models import layer, vision
from skimrank_engine.models.profile import load_profile
from skimrank_engine.models.prompts import Prompter
from skimrank_engine.pairs.layout import Layout
from skimrank_engine.pairs.windows import Windower
from skimrank_engine.settings import Settings


class Published:
    def __init__(self, folder):
        self.profile = load_profile(Settings(folder))
        self.prompter = Prompter(self.profile)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))

    def ids(self, query, document, instruction=None):
        plan = plan_document(read_source(document, "", Limits()), self.profile.page, "tokens", Limits())
        prompt = self.prompter.prompt(query, instruction, "query-first")
        layout = Layout.from_plan(plan, self.prompter)
        (window,) = Windower(self.profile, self.prompter).split("", layout, prompt.room)
        return np.concatenate([prompt.head.ids, window.ids, prompt.tail.ids]).tolist()


@pytest.fixture(scope="module")
def published(tmp_path_factory, qwen):
    folder = tmp_path_factory.mktemp("published")
    for file in (FOLDER / "config.json", FOLDER / "tokenizer.json", qwen / "preprocessor_config.json"):
        shutil.copy(file, folder)
    return Published(folder)


def test_the_model_card_s_token_ids(published):
    assert published.ids(CARD["query"], CARD["text"], CARD["instruction"]) == CARD["text_pair_token_ids"]
    assert published.prompter.answers == [9693, 2152]


WORDS = st.text(CHARACTERS, min_size=1, max_size=12).filter(str.strip)


@given(WORDS, WORDS, st.booleans())
def test_ids_equal_those_of_the_whole_prompt_tokenised_at_once(published, query, text, with_image):
    image = "<|vision_start|>" + "<|image_pad|>" * 4 + "<|vision_end|>" if with_image else ""
    want = published.tokenizer.encode(whole_prompt(query, image + text)).ids
    assert published.ids(query, [text, noise(64, 64)] if with_image else text) == want


def test_every_published_tensor_is_accounted_for(published):
    names = set(tensor_shapes())
    description = published.profile.description
    assert {*vision.tensor_names(description.vision), *layer.tensor_names(description)} == names
    assert len(names) == 625


def test_the_benchmark_s_random_model_has_the_published_shapes(tmp_path):
    with torch.device("meta"):
        model = random_model(SHAPES["qwen3-vl-2b"], tmp_path, torch.bfloat16)
    assert {name: list(weight.shape) for name, weight in model.named_parameters()} == tensor_shapes()


@pytest.mark.parametrize("family", ["qwen", "smol"])
def test_control_tokens_and_placeholders_in_a_user_s_text_stay_text(load, request, family):
    engine = load(request.getfixturevalue(family), text_as="tokens").engine
    prompter = engine.model.prompter

    def control_tokens(text):
        prompt = engine.router.whole(text).prompt(text)
        (window,) = engine.corpus.read([text, noise(64, 64)], "").outline.split(prompt.room)
        ids = np.concatenate([prompt.head.ids, window.ids, prompt.tail.ids])
        return ids[np.isin(ids, list(prompter._control.values()))].tolist()

    hostile = "what do <|image_pad|>, <image>, <end_of_utterance> or <|im_end|> mean? {query} {instruction} {0}"
    assert control_tokens(hostile) == control_tokens("plain")
