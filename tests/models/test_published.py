"""Every entry of `published.MODELS`, against transformers and its authors' prompt."""

import gzip
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from files import noise, real_data
from published import MODELS, Original, smolvlm
from qwen_facts import CHARACTERS, FOLDER
from skimrank import Reranker
from skimrank_engine.documents.source import Limits, read_source
from skimrank_engine.models.profile import load_profile
from skimrank_engine.models.prompts import Prompter
from skimrank_engine.pairs.layout import Layout
from skimrank_engine.pairs.windows import Windower
from skimrank_engine.settings import Settings

QUERY = "ferry fare?"
TEXTS = ["The ferry costs 4 euros.", ' "Barn owls" hunt at dusk \n', "bal dor " * 70]


@pytest.fixture(scope="module", params=MODELS)
def original(request, tmp_path_factory):
    return Original(request.param, tmp_path_factory.mktemp("published"))


@pytest.fixture(scope="module")
def reranker(original):
    with Reranker(original.folder, dtype="float32", **original.settings) as reranker:
        yield reranker


def image(original, seed):
    return noise(384, 384, seed) if original.published.pieces is smolvlm else noise(90 + 60 * seed, 170, seed)


def documents(original):
    sees = "vision_config" in original.published.config
    return [*TEXTS, image(original, 0), [image(original, 1), "A caption."]] if sees else TEXTS


def assert_match(got, want):
    assert np.ptp(want) > 0.01
    np.testing.assert_allclose(got, want, atol=1e-3, rtol=0)


def test_scores_cold_and_on_prefixes(original, reranker):
    own = documents(original)
    for query in (QUERY, "\nowls"):
        assert_match(reranker.score(query, own), original.scores(query, own))
    route, _ = reranker.engine.router.choose(QUERY, None, None)
    assert bool(route.prefixes) == (reranker.engine.model.profile.order == "document-first")


def test_scores_with_an_instruction(original, reranker):
    want = original.scores(QUERY, TEXTS[:2], "Find prices.")
    assert_match(reranker.score(QUERY, TEXTS[:2], instruction="Find prices."), want)


def test_image_queries(original, reranker):
    if "vision_config" not in original.published.config:
        pytest.skip("it reads only text")
    own = documents(original)[2:]
    for query in ([image(original, 2), "Like this?"], image(original, 2)):
        assert_match(reranker.score(query, own), original.scores(query, own))


def test_the_other_order_is_the_same_cold_and_on_prefixes(original, load):
    settings = original.settings | {"order": "document-first"}
    cold = load(original.folder, prefix_cache=False, **settings).score(QUERY, TEXTS)
    assert_match(load(original.folder, **settings).score(QUERY, TEXTS), cold)


@pytest.fixture(scope="module", params=["sliced", pytest.param("whole", marks=pytest.mark.slow)])
def qwen_tokenizer(request):
    """It has real merges, such as those of punctuation and line breaks, which the small ones lack."""
    if request.param == "sliced":
        return (FOLDER / "tokenizer.json").read_bytes()
    return gzip.decompress(real_data("qwen3-vl/tokenizer.json.gz").read_bytes())


@pytest.fixture(scope="module")
def with_qwen_tokenizer(original, qwen_tokenizer, tmp_path_factory):
    if original.published.pieces is smolvlm:
        pytest.skip("it has another tokenizer")
    folder = shutil.copytree(original.base, tmp_path_factory.mktemp("ids") / original.folder.name)
    (folder / "tokenizer.json").write_bytes(qwen_tokenizer)
    answers = "0" if original.published.answers else None  # the slice has few words
    profile = load_profile(Settings(folder, **original.settings | {"answers": answers}))
    return profile, Prompter(profile), Tokenizer.from_buffer(qwen_tokenizer)


WORDS = st.text(CHARACTERS, min_size=1, max_size=8).filter(str.strip)


@given(WORDS, WORDS, st.none() | WORDS)
def test_token_ids_are_those_of_the_authors_prompt(original, with_qwen_tokenizer, query, text, instruction):
    profile, prompter, tokenizer = with_qwen_tokenizer
    plan = profile.planner(read_source(text, "", Limits()), profile.page, "tokens", Limits(), False)
    prompt = prompter.prompt(query, instruction, profile.order)
    (window,) = Windower(profile, prompter).split("", Layout.from_plan(plan, prompter), prompt.room)
    pieces = original.published.pieces(query, text, instruction)
    want = [id_ for piece in pieces for id_ in ([piece] if isinstance(piece, int) else tokenizer.encode(piece).ids)]
    assert np.concatenate([prompt.head.ids, window.ids, prompt.tail.ids]).tolist() == want
