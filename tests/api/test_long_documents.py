import random
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from files import noise, pdf
from reference import Reference
from skimrank import Reranker, SkimrankError
from skimrank_bench.random_model import random_text

QUERY = "ferry fare?"
FILLER = random_text(5000, random.Random(0))


@pytest.mark.parametrize("text_as", ["tokens", "pixels"])
def test_windows_cover_a_long_text_and_the_best_gives_its_score(load, smol, text_as):
    reranker, text = load(smol, text_as=text_as, font_size=24), FILLER + " The ferry costs 4 euros."
    (result,) = reranker.rank(QUERY, [text])
    parts = result.parts
    assert len(parts) > 1
    assert not result.truncated
    assert (parts[0].start, parts[-1].end) == (0, len(text))
    assert all(after.start <= before.end + 1 for before, after in pairwise(parts))
    assert result.logit == parts[result.best_part].logit == max(part.logit for part in parts)
    assert result.tokens <= 2048 * len(parts)
    if text_as == "pixels":
        assert reranker.score(QUERY, [text[parts[1].start : parts[1].end]])[0] == pytest.approx(
            parts[1].logit, abs=1e-4
        )


def test_max_length_cuts_the_document_and_nothing_else(load, qwen):
    text = "The ferry costs 4 euros. " + FILLER
    cut, whole = sorted(load(max_length=256).rank(QUERY, [text, "short"]), key=lambda result: result.index)
    assert (cut.truncated, cut.tokens, len(cut.parts), whole.truncated) == (True, 256, 1, False)
    assert cut.logit == pytest.approx(Reference(qwen).score(QUERY, text[: cut.parts[0].end]), abs=1e-3)


def test_max_length_cuts_images_and_pdfs_too(load, tmp_path):
    reranker = load(max_length=140, max_pixels=100_000, store=tmp_path)
    results = reranker.rank(QUERY, [noise(320, 320), noise(320, 320, 1), pdf(list("abcde"))])
    assert [(result.truncated, result.tokens) for result in results] == [(True, 140)] * 3
    assert len({result.logit for result in results}) == 3
    assert len(list(tmp_path.rglob("*.safetensors"))) <= 4, "pages past the cut are not encoded"


def test_a_request_can_cut_its_documents(load):
    reranker = load()
    assert reranker.rank(QUERY, [FILLER], max_document_tokens=50)[0].truncated
    assert not reranker.rank(QUERY, [FILLER[:999]])[0].truncated


@pytest.mark.parametrize(("words", "settings"), [(20_000, {}), (2_000_000, {}), (200, {"max_length": 256})])
def test_an_over_long_query_is_refused_with_the_limit(load, words, settings):
    with pytest.raises(SkimrankError, match=r"query is too long.* of a pair's (8,192|256) tokens"):
        load(**settings).rank("bal " * words, ["a", "b"])


@pytest.fixture(scope="module")
def corpus(qwen):
    with Reranker(qwen) as reranker:
        yield reranker.engine.corpus


@given(st.lists(st.integers(2, 9), max_size=4), st.integers(0, 600), st.integers(8, 700))
def test_a_cut_fits_its_room_and_closes_every_image(corpus, sides, words, room):
    document = [noise(32 * side, 64) for side in sides] + ["bal " * words]
    outline, prompter = corpus.read(document, "").outline, corpus._model.prompter
    (window,) = outline.cut(room)
    assert len(window.ids) == window.positions.shape[1] <= room
    assert window.truncated == (outline.length > room)
    assert np.sum(window.ids == prompter.image_open[0]) == np.sum(window.ids == prompter.image_close[0])
    assert np.sum(window.ids == prompter.image_token) == window.cells.shape[1]
