"""The band, the short tail and the codec, each against a path that does without it."""

import json
import random
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from files import noise, pdf
from readouts import with_lean_readout
from skimrank import Reranker, SkimrankError
from skimrank_bench.random_model import random_text
from skimrank_engine.pairs.corpus import owners_of
from skimrank_engine.runtime.interface import StandIn
from skimrank_engine.scoring.readout import FastSetting
from skimrank_engine.workflows.calibration import calibrator

CHANCE = random.Random(0)
DOCUMENTS = {f"t{n}": random_text(8 + n, CHANCE) for n in range(3)} | {
    "image": noise(96, 64),
    "both": [noise(64, 64, 1), "a caption"],
    "pages": pdf(["ferry fare", "owls"]),
}
IDS = list(DOCUMENTS)
QUERY = "ferry fare?"
FORMAT_3 = Path(__file__).parent / "format-3"
SMALL = {"max_pixels": 8192}


def use(reranker, pooled=False, stand_in=None, **setting):
    """The model's own margin, read off this setting."""
    readouts = reranker.engine.readouts
    margin = readouts.margin()
    weights = margin.weights[:1].repeat(2, 1) if pooled else margin.weights
    readouts.use(replace(margin, setting=replace(margin.setting, **setting), weights=weights, stand_in=stand_in))
    return reranker


def window_of(reranker, document):
    candidate = reranker.engine.corpus.read(document, "")
    return candidate.outline.split(999)[0], owners_of([candidate])


@pytest.mark.parametrize("family", ["qwen", "smol"])
def test_a_short_tail_leaves_the_last_state_as_it_was(load, request, family):
    reranker = load(request.getfixturevalue(family), order="document-first")
    documents = [DOCUMENTS["t1"], DOCUMENTS["both"]]
    fast = use(reranker, tail="short").score(QUERY, documents, mode="fast")
    np.testing.assert_allclose(fast, reranker.score(QUERY, documents), atol=0.03)
    assert reranker.engine.router.choose(QUERY, None, reranker.engine.readouts.find(None))[1].lead > 0


@pytest.fixture(scope="module")
def bare(smol):
    with Reranker(smol, dtype="float32") as reranker:
        yield reranker.engine.router.trial(FastSetting("document-first", 1, 1.0, tail="bare"), "Of {query}?"), reranker


@settings(max_examples=60)
@given(st.text("ab ?\"'.\n", min_size=1, max_size=8).filter(str.strip))
def test_a_bare_tail_has_the_lead_and_the_whole_query_but_no_ending(bare, query):
    route, reranker = bare
    prompt = route.prompt(query)
    tail = prompt.tail
    assert tail.ids[: prompt.lead].tolist() == route.prefixes.shape.lead.ids.tolist()
    assert tail.positions[0].tolist() == list(range(len(tail))) == list(range(tail.span))
    running = reranker.engine.model.prompter._tokenizer.decode(tail.ids[prompt.lead :].tolist())
    assert query.strip() in running
    assert "Answer" not in running


@pytest.mark.parametrize("first", [1, 3])
def test_a_band_whose_stand_in_is_the_document_changes_nothing(load, first):
    reranker = load(**SMALL)
    want = use(reranker, pooled=True, tail="short").score(QUERY, [DOCUMENTS["both"]], mode="fast")
    window, owners = window_of(reranker, DOCUMENTS["both"])
    instruction = reranker.engine.model.prompter.style.instruction
    (whole,) = reranker.engine.router.whole_prefixes(instruction, first).compute([window], owners)
    use(reranker, pooled=True, stand_in=StandIn(whole.values, window.span), tail="short", first=first)
    got, other = reranker.score(QUERY, [DOCUMENTS["both"], "another"], mode="fast")
    assert got == pytest.approx(want[0], abs=0.03)
    assert abs(other - got) > 0.1


def test_the_layers_under_the_band_run_once_a_query(load, monkeypatch):
    reranker = load(batch_tokens=32, **SMALL)
    with_lean_readout(reranker, DOCUMENTS, depth=3, first=2)
    reranker.score(QUERY, ids=IDS, mode="fast")
    decoder, rows = reranker.engine.model.decoder, {0: [], 1: [], 2: []}
    qkv = decoder._qkv
    monkeypatch.setattr(
        decoder, "_qkv", lambda batch, index, x, *rest: rows[index].append(len(x)) or qkv(batch, index, x, *rest)
    )
    reranker.score(QUERY, ids=IDS, mode="fast")
    (tail,) = rows[0]
    assert rows[1] == [tail]
    assert (len(rows[2]) > 1, sum(rows[2])) == (True, 8 * tail)  # seven windows, and the query alone


@pytest.mark.parametrize("keep", [1.0, 0.5])
def test_codes_decode_to_the_keys_and_values_that_they_were_made_from(load, keep):
    """On the documents that it was fitted on, a codec with every component loses only what 4 bits do."""
    reranker = load(**SMALL)
    readout = with_lean_readout(reranker, DOCUMENTS, depth=3, components=256, keep=keep)
    router = reranker.engine.router
    coded = router.fast(readout).prefixes
    plain = router.trial(replace(readout.setting, components=0), readout.instruction).prefixes
    window, owners = window_of(reranker, DOCUMENTS["both"])
    (codes,) = coded.compute([window], owners)
    (want,) = plain.compute([window], owners)
    assert (codes.values.dtype, codes.values.nbytes) == (torch.uint8, coded.entry_bytes(window))
    (got,) = coded.forming.coder.decode([codes.values])
    error = got - want.values * want.scales[..., None]
    assert error.square().mean() < 0.04 * got.square().mean()


@pytest.mark.parametrize("lean", [{}, {"components": 0, "tail": "whole"}, {"keep": 0.5, "pattern": "ink"}])
def test_serving_gives_what_calibration_fitted(load, monkeypatch, lean):
    """A readout that holds only for its own documents is measured through the very codec that serves."""
    seen, fit_readout = [], calibrator.fit_readout
    monkeypatch.setattr(calibrator, "fit_readout", lambda *given: seen.append(given) or fit_readout(*given))
    monkeypatch.setattr(calibrator, "design_of", partial(calibrator.design_of, hold_out_documents=False))
    readout = with_lean_readout(reranker := load(**SMALL), DOCUMENTS, depth=3, **lean)
    ((states, blanks, *_),) = seen
    margins, blank = (np.einsum("rkh,kh->r", rows, readout.weights.numpy()) for rows in (states, blanks))
    fitted = margins.reshape(4, -1) + readout.offset + readout.blank_weight * blank[:, None]
    ranked = [reranker.rank(query, ids=IDS, mode="fast") for query in ("bal", "kul mir", "son", "tel a")]
    served = [[part.logit for result in results for part in result.parts] for results in ranked]
    np.testing.assert_allclose(np.sort(served, axis=None), np.sort(fitted, axis=None), atol=5e-3)


def test_the_store_holds_codes_and_hot_documents_stay_decoded(load, tmp_path, monkeypatch):
    readout = with_lean_readout(writer := load(store=tmp_path, **SMALL), DOCUMENTS)
    writer.index(DOCUMENTS)
    reader = load(store=tmp_path, **SMALL)
    scores = [reader.score(QUERY, ids=IDS, mode="fast").tolist() for _ in range(2)]
    engine = reader.engine
    assert (engine.tiers.hits["miss"], "tower" in vars(engine.model)) == (0, False)
    assert {entry.values.shape[1] for entry, _ in engine.tiers.host._usual.values()} == {
        readout.setting.components // 2 + 8
    }
    monkeypatch.setattr("skimrank_engine.runtime.codec.Coder.decode", None)
    assert scores[0] == scores[1] == reader.score(QUERY, ids=IDS, mode="fast").tolist()
    reader.delete(IDS)
    assert engine.tiers.host.used == 0


def test_a_new_codec_never_reads_the_codes_of_the_last(load, tmp_path):
    reranker = load(store=tmp_path / "store", **SMALL)
    with_lean_readout(reranker, dict(list(DOCUMENTS.items())[:4]))
    reranker.index(DOCUMENTS)
    (file := tmp_path / "readout").write_bytes(with_lean_readout(reranker, DOCUMENTS).to_bytes())
    elsewhere = load(store=tmp_path / "other", readout=file, **SMALL)
    elsewhere.warm_up("fast")
    elsewhere.index(DOCUMENTS)
    want = elsewhere.score(QUERY, ids=IDS, mode="fast")
    np.testing.assert_allclose(reranker.score(QUERY, ids=IDS, mode="fast"), want, atol=5e-3)


def test_a_query_that_would_cost_more_than_exact_is_scored_exactly(load):
    reranker = load(**SMALL)
    with_lean_readout(reranker, DOCUMENTS, depth=4)
    long = random_text(150, random.Random(0))
    assert reranker.rank(long, ids=IDS, mode="fast") == reranker.rank(long, ids=IDS)
    assert {result.mode for result in reranker.rank(QUERY, ids=IDS, mode="fast")} == {"fast"}
    reranker.engine.readouts.use(replace(reranker.engine.readouts.find(None), teacher="another"))
    assert {result.mode for result in reranker.rank(long, ids=IDS, mode="fast")} == {"fast"}


def test_int8_products_are_fast_modes_alone(load):
    reranker = load(**SMALL)
    documents = [DOCUMENTS["t0"], DOCUMENTS["image"]]
    exact = reranker.score(QUERY, documents)
    plain = use(reranker).score(QUERY, documents, mode="fast")
    rounded = use(reranker, int8=True).score(QUERY, documents, mode="fast")
    assert 0 < np.abs(rounded - plain).max() < 0.1 * np.abs(plain).max()
    assert reranker.score(QUERY, documents).tolist() == exact.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"first": 5}, "first must be between 0 and 4"),
        ({"depth": 2, "first": 2}, "first must be between 0 and 1"),
        ({"components": 7}, "must be even"),
        ({"depth": 1, "components": 130}, "between 0 and 128"),
        ({"tail": "none"}, "whole, short, bare"),
        ({"order": "query-first", "first": 1}, "need the document first"),
        ({"target": 0.9, "max_loss": 1}, "either"),
    ],
)
def test_an_impossible_setting_is_refused(load, options, message):
    with pytest.raises(SkimrankError, match=message):
        load().calibrate(**options)


def test_the_format_3_readout_opens_whole(load):
    """The fixture is what users have on disk. Never write it again: a later format must open it as it is."""
    expected = json.loads((FORMAT_3 / "scores.json").read_text())
    model = FORMAT_3.parents[1] / "store" / "format-1" / "model"
    reranker = load(model, text_as="tokens", readout=FORMAT_3 / "readout.safetensors")
    scores = reranker.score(expected["query"], expected["documents"], mode="fast")
    assert scores == pytest.approx(expected["fast"], abs=1e-3)
    assert reranker.engine.readouts.find(None).setting == FastSetting(**expected["setting"])
