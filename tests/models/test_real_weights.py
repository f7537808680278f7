"""SmolVLM-256M's real weights, downloaded on first use; and Qwen3-VL-Reranker-2B's wherever they can be."""

import json

import numpy as np
import pytest
from PIL import Image

from files import real_data
from pages import SMOL, pages
from qwen_facts import CARD
from readouts import with_margin_readout
from reference import Reference
from skimrank import Reranker, SkimrankError
from skimrank.cli.rank import SAMPLES

NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUERY = "How much is the ferry fare?"
FERRY, OWLS = "The ferry costs 4 euros.", "Owls hunt at night."


def tile(document):
    return Image.fromarray(pages(document, SMOL)[0])


@pytest.fixture(scope="module")
def reranker():
    with Reranker(NAME) as loaded:
        yield loaded


@pytest.fixture(scope="module")
def parity():
    """A float32 reranker, some documents, and transformers' logits for them."""
    documents = [FERRY, tile(FERRY), [tile(FERRY), tile(OWLS)], [tile(OWLS), FERRY]]
    with Reranker(NAME, dtype="float32", text_as="tokens") as loaded:
        yield loaded, documents, Reference(loaded.engine.model.profile.files.folder).scores(QUERY, documents)


def test_float32_matches_transformers(parity):
    reranker, documents, want = parity
    np.testing.assert_allclose(reranker.score(QUERY, documents), want, atol=1e-3, rtol=0)


def test_the_default_precision_is_close_to_transformers(parity, reranker):
    _, documents, want = parity
    np.testing.assert_allclose(reranker.score(QUERY, documents[1:3]), want[1:3], atol=0.25, rtol=0)


def test_the_int8_prefix_at_full_depth_is_close_to_transformers(parity):
    reranker, documents, want = parity
    np.testing.assert_allclose(
        with_margin_readout(reranker).score(QUERY, documents, mode="fast"), want, atol=0.25, rtol=0
    )


def test_content_reaches_the_model_in_every_form(reranker):
    for form in (str, tile, lambda text: [tile(text), text]):
        assert reranker.rank(QUERY, [form(OWLS), form(FERRY)])[0].index == 1


def test_an_irrelevant_document_scores_low_alone(reranker):
    assert reranker.rank("Who wrote Emma?", [OWLS])[0].score < 0.5


def test_empty_documents_rank_below_the_answer(reranker):
    assert reranker.rank("Where is Oslo?", ["", " \n", "Oslo is in Norway."])[0].index == 2


def test_the_readme_s_first_command(cli):
    best = json.loads(cli("rank", "When is breakfast served?", "--samples", "--model", NAME, "--json").out)[0]
    assert (best["id"], best["page"]) == ("guest-house.pdf", 2)
    assert (SAMPLES / best["id"]).exists()


@pytest.mark.slow
def test_the_right_slide_is_found(reranker):
    reranker.index({"slides": real_data("data/pdfs/slides-metropolis.pdf")})
    right = {
        "What is the population of Shanghai?": 20,
        "Who wrote a proof of the Riemann Hypothesis?": 31,
        "Are milk and eggs on the list of items?": 14,
        "Where can I get the source of this theme?": 28,
    }
    assert {question: reranker.rank(question, ids=["slides"])[0].page for question in right} == right


@pytest.mark.slow
def test_the_model_card_s_text_score():
    """It downloads 4 GB."""
    try:
        qwen = Reranker("Qwen/Qwen3-VL-Reranker-2B")
    except SkimrankError as error:
        if "cannot be downloaded" not in str(error):
            raise
        pytest.skip(str(error))
    with qwen:
        (result,) = qwen.rank(CARD["query"], [CARD["text"]], instruction=CARD["instruction"])
    assert result.score == pytest.approx(0.861, abs=0.01)
