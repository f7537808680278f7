"""Token ids and tensor names, against Qwen's published files where they are at hand."""

import gzip
import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from files import noise, real_data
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
        prompt, layout = self.prompter.prompt(query, instruction, "query-first"), Layout.from_plan(plan, self.prompter)
        (window,) = Windower(self.profile, self.prompter).split("", layout, prompt.room)
        return np.concatenate([prompt.head.ids, window.ids, prompt.tail.ids]).tolist()


@pytest.fixture(scope="module")
def published(tmp_path_factory, qwen):
    facts, folder = real_data("qwen3-vl"), tmp_path_factory.mktemp("published")
    shutil.copy(facts / "config.json", folder)
    shutil.copy(qwen / "preprocessor_config.json", folder)
    (folder / "tokenizer.json").write_bytes(gzip.decompress((facts / "tokenizer.json.gz").read_bytes()))
    return Published(folder)


def test_the_model_card_s_token_ids(published):
    card = json.loads(real_data("qwen3-vl/model-card-example.json").read_text())
    assert published.ids(card["query"], card["text"], card["instruction"]) == card["text_pair_token_ids"]
    assert (published.prompter.yes, published.prompter.no) == (9693, 2152)


WORDS = st.text(" \n\"'?:.>{}aZ9é东", min_size=1, max_size=12).filter(str.strip)


@given(WORDS, WORDS, st.booleans())
def test_ids_equal_those_of_the_whole_prompt_tokenised_at_once(published, query, text, with_image):
    image = "<|vision_start|>" + "<|image_pad|>" * 4 + "<|vision_end|>" if with_image else ""
    whole = (
        "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
        'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n<Instruct>: Given a '
        f"search query, retrieve relevant candidates that answer the query.<Query>:{query}\n<Document>:{image}{text}"
        "<|im_end|>\n<|im_start|>assistant\n"
    )
    assert published.ids(query, [text, noise(64, 64)] if with_image else text) == published.tokenizer.encode(whole).ids


def test_every_published_tensor_is_accounted_for(published):
    names = {line.split("\t")[0] for line in real_data("qwen3-vl/tensors.tsv").read_text().splitlines()}
    description = published.profile.description
    assert {*vision.tensor_names(description.vision), *layer.tensor_names(description)} == names
    assert len(names) == 625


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
