import asyncio
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import tiny
from files import encoded, noise, one_page_pdf, pdf
from readouts import with_margin_readout
from skimrank import Reranker, SkimrankError
from skimrank_engine.engine import RankOptions, SearchOptions
from skimrank_engine.pairs.allowance import Allowance
from skimrank_engine.scoring.fusion import beside_fused, fuse

QUERY = "ferry fare?"
DOCUMENTS = {
    "deck": pdf(["owls", "bread", "salt", "tides", "the ferry fare is 4 euros", "ferries in winter", ""]),
    "note": "A ferry leaves at noon, and another one leaves at night.",
    "report": ["a fare table", pdf(["wind", "rain"])],
    "owls": "Owls hunt at night.",
    "photo": noise(64, 64),
    "fax": encoded(noise(64, 64, 1), "TIFF", save_all=True, append_images=[noise(64, 96, 2)]),
}
MATCHING = {("deck", 5), ("deck", 6), ("note", None), ("report", None)}
TEXTLESS = {("deck", 7), ("photo", None), ("fax", 1), ("fax", 2)}
SETTINGS = {"dtype": "float32", "max_pixels": 96 * 96}


@pytest.fixture(scope="module")
def reranker(qwen, tmp_path_factory):
    with Reranker(qwen, store=tmp_path_factory.mktemp("searched"), **SETTINGS) as reranker:
        with_margin_readout(reranker).index(DOCUMENTS)
        yield reranker


def places(ranking):
    return [(result.id, result.page) for result in ranking]


@pytest.mark.parametrize("mode", ["exact", "fast", "cascade"])
def test_search_scores_the_pages_that_match_and_those_with_no_text(reranker, mode):
    ranking = reranker.search(QUERY, mode=mode, rescore=3)
    assert len(ranking) == 8
    assert set(places(ranking)) == MATCHING | TEXTLESS
    assert (ranking.left_out, ranking.unknown) == (0, [])
    assert all(np.diff([result.score for result in ranking]) <= 0)
    for result in ranking:
        (whole,) = reranker.rank(QUERY, ids=[result.id], mode=result.mode)
        (part,) = [part for part in whole.parts if part.page == result.page]
        assert result.logit == pytest.approx(part.logit, abs=1e-4)


def test_search_is_rank_fused_with_bm25(reranker):
    hits = reranker.engine.store.text.search("ferry", 100)
    want = reranker.rank(
        "ferry", ids=[(hit.id, hit.page) for hit in hits], retriever_scores=[hit.score for hit in hits]
    )
    assert reranker.search("ferry", textless=0) == want
    assert places(reranker.search(QUERY, textless=0, candidates=1)) == [("deck", 5)]
    assert asyncio.run(reranker.asearch("ferry", textless=0, top_k=2)) == want[:2]


def test_a_page_with_no_text_moves_no_other_and_passes_none_that_the_model_prefers(reranker):
    without = reranker.search(QUERY, textless=0)
    ranking = reranker.search(QUERY)
    others = [result for result in ranking if (result.id, result.page) in MATCHING]
    assert [result.score for result in others] == pytest.approx([result.score for result in without], abs=1e-4)
    for place, result in enumerate(ranking):
        if (result.id, result.page) in TEXTLESS:
            assert all(later.logit <= result.logit for later in ranking[place:])


@given(st.integers(0, 999), st.integers(1, 20), st.floats(0.05, 1))
def test_a_scan_keeps_its_logit_as_far_as_the_model_prefers_it(seed, count, weight):
    logits, bm25, scans = np.random.default_rng(seed).normal(size=(3, count))
    fused = fuse(logits, bm25, weight)
    scores = beside_fused(scans, logits, fused, weight)
    assert (np.argsort(scores) == np.argsort(scans)).all()
    for scan, score in zip(scans, scores, strict=True):
        assert (score < fused[logits > scan]).all()
        assert score == scan if scan > logits.max() else score <= scan
    assert beside_fused(scans, logits, fuse(logits, bm25, 1), 1) == pytest.approx(scans)


def test_a_long_text_costs_a_search_only_its_best_windows(load, tmp_path):
    filler = "the owl hunts. " * 100
    text = f"{filler * 4} The ferry fare is 4 euros. {filler} A ferry. {filler}"
    reranker = load(tiny.save_model(tmp_path, tiny.text_config("qwen3", max_position_embeddings=1024)))
    reranker.index({"long": text})
    (whole,) = reranker.rank(QUERY, ids=["long"])
    allowance = Allowance()
    (found,) = reranker.engine.search("the ferry fare", SearchOptions(), RankOptions(), allowance)
    assert len(found.parts) == 3 < len(whole.parts)
    read = " ".join(text[part.start : part.end] for part in found.parts)
    assert "ferry fare is" in read
    assert "A ferry." in read
    assert allowance.tokens == 3 * 1024
    logits = {part.start: part.logit for part in whole.parts}
    for part in reranker.search(QUERY)[0].parts:
        assert part.logit == pytest.approx(logits[part.start], abs=1e-4)


@pytest.mark.parametrize("textless", [0, 3])
def test_pages_with_no_text_past_the_limit_are_counted(reranker, textless):
    ranking = reranker.search("zeppelin", textless=textless)
    assert (len(ranking), ranking.left_out) == (textless, 4 - textless)


def test_a_scan_with_only_a_stamp_for_text_is_not_lost(load):
    picture = "q 580 0 0 740 10 40 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q"
    stamp = "BT /F 9 Tf 400 20 Td (Scanned with a phone) Tj ET"
    title = "BT /F 48 Tf 40 400 Td (Owls of the north wood) Tj ET"
    contents = {"scan": f"{picture} {stamp}", "slide": f"{picture} {title}", "short": stamp}
    reranker = load(max_pixels=8192)
    reranker.index({id_: one_page_pdf(content, (600, 800)) for id_, content in contents.items()})
    assert places(reranker.search(QUERY)) == [("scan", 1)]
    assert reranker.search(QUERY, textless=0).left_out == 1
    assert sorted(places(reranker.search("phone"))) == [("scan", 1), ("short", 1)]
    assert [row[:3] for row in reranker.documents()] == [("scan", 1, 1), ("short", 1, 0), ("slide", 1, 0)]


def test_a_search_is_charged_for_its_pages_only(reranker):
    allowance = Allowance()
    reranker.engine.search(QUERY, SearchOptions(textless=1), RankOptions(), allowance)
    assert allowance.pages == 3


def test_a_document_deleted_between_the_stages_is_passed_over(load, monkeypatch):
    reranker = load()
    reranker.index({"a": "the ferry", "b": "a ferry fare"})
    rank = reranker.engine.rank
    monkeypatch.setattr(reranker.engine, "rank", lambda *given: reranker.delete(["b"]) or rank(*given))
    assert places(reranker.search(QUERY)) == [("a", None)]


@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        (" ", {}, "a search needs words"),
        (Image.new("RGB", (32, 32)), {}, "for an image alone, use `rank`"),
        (QUERY, {"candidates": 0}, "candidates must be between 1"),
        (QUERY, {"candidates": 2.5}, "candidates must be a whole number"),
        (QUERY, {"candidates": None}, "candidates must be a whole number"),
        (QUERY, {"textless": -1}, "textless must be between 0"),
    ],
)
def test_a_bad_search_is_refused(reranker, query, options, message):
    with pytest.raises(SkimrankError, match=message):
        reranker.search(query, **options)


def test_the_listing_counts_pages(reranker):
    listed = [(row.id, row.pages, row.textless_pages) for row in reranker.documents(limit=2)]
    assert listed == [("deck", 7, 1), ("fax", 2, 2)]
    assert [row.id for row in reranker.documents(after="owls", limit=10**30)] == ["photo", "report"]


def test_the_command_gives_the_same_pages_and_says_what_it_left_out(reranker, cli, qwen, tmp_path):
    flags = "--model", qwen, "--dtype", "float32", "--max-pixels", 96 * 96
    ran = cli("search", QUERY, "--store", reranker.engine.settings.store, "--textless", 1, "--json", *flags)
    assert [(row["id"], row["page"]) for row in json.loads(ran.out)] == places(reranker.search(QUERY, textless=1))
    assert "pages with no text that were left out: 3; --textless 4 scores them all" in ran.err
    assert "not a store" in cli("search", QUERY, "--store", tmp_path / "typo", *flags).err


def test_the_commands_take_an_image_in_the_query(reranker, cli, qwen, tmp_path):
    noise(64, 64, 9).save(image := tmp_path / "query.png")
    flags = "--model", qwen, "--dtype", "float32", "--max-pixels", 96 * 96, "--json", "--query-image", image
    store = "--store", reranker.engine.settings.store

    def logits(*arguments):
        return [row["logit"] for row in json.loads(cli(*arguments, *store, *flags).out)]

    assert logits("rank", "", "--id", "note") == pytest.approx(reranker.score(image, ids=["note"]), abs=1e-4)
    found = reranker.search([image, QUERY])
    assert set(places(found)) == MATCHING | TEXTLESS
    assert logits("search", QUERY) == pytest.approx([result.logit for result in found], abs=1e-4)
    assert found[0].logit != pytest.approx(reranker.search(QUERY)[0].logit, abs=1e-3)
