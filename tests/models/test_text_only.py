"""A decoder with no vision tower: its documents, its modes, and what it refuses."""

import json
import random
import shutil

import numpy as np
import pytest

import tiny
from files import noise, one_page_pdf, pdf, scanned_pdf
from published import Original
from readouts import with_margin_readout
from skimrank import SkimrankError
from skimrank_bench.random_model import random_text
from skimrank_engine.workflows.training.teacher_model import TeacherModel

QUERY = "ferry fare?"
TEXTS = ["The ferry costs 4 euros.", "Barn owls hunt at dusk.", "bal dor " * 30]
STAMPED = "q 580 0 0 740 10 40 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q BT /F 9 Tf 400 20 Td (Scanned by phone) Tj ET"


@pytest.fixture(scope="module")
def qwen3(tmp_path_factory):
    return Original("bare-qwen3", tmp_path_factory.mktemp("text"))


def test_a_pdf_goes_in_as_its_text_layer_page_by_page(load, qwen3, tmp_path):
    reranker = load(qwen3.folder, store=tmp_path)
    reranker.index({"report": pdf([TEXTS[0], "", TEXTS[1]], font="Unknown")})
    (result,) = load(qwen3.folder, store=tmp_path).rank(QUERY, ids=["report"])
    assert [part.page for part in result.parts] == [1, 3]
    want = qwen3.scores(QUERY, TEXTS[:2])
    np.testing.assert_allclose([part.logit for part in result.parts], want, atol=1e-3, rtol=0)
    assert list(result.warnings) == ["these pages have no text layer, and were not scored: 2"]
    with pytest.raises(SkimrankError, match="page 2"):
        reranker.rank(QUERY, ids=[("report", 2)])


def test_pages_that_are_cut_to_one_window_open_the_document_once(load, qwen3):
    pages = ["bal dor", "fin kel"]
    got = load(qwen3.folder, max_length=512).score(QUERY, [pdf(pages)])
    assert got == pytest.approx(qwen3.scores(QUERY, [" ".join(pages)]), abs=1e-3)


@pytest.mark.parametrize(
    ("query", "document", "message"),
    [
        (QUERY, noise(64, 64), "document 0: it is an image, and this model reads only text"),
        (QUERY, ["A caption.", noise(64, 64)], "document 0: it is an image"),
        (QUERY, scanned_pdf(2, 32), r"document 0: it is a scan \(2 of 2 pages"),
        (QUERY, one_page_pdf(STAMPED, (600, 800)), r"document 0: it is a scan \(1 of 1 pages"),
        (noise(64, 64), "text", "the query: it is an image"),
    ],
    ids=["image", "captioned", "scan", "stamped", "query"],
)
def test_what_has_no_text_is_refused(load, qwen3, query, document, message):
    with pytest.raises(SkimrankError, match=message):
        load(qwen3.folder).rank(query, [document])


def test_int8_and_stored_prefixes_stay_close(load, qwen3):
    rounded = load(qwen3.folder, int8=True)
    rounded.warm_up()
    np.testing.assert_allclose(rounded.score(QUERY, TEXTS), qwen3.scores(QUERY, TEXTS), atol=0.15, rtol=0)
    reranker = with_margin_readout(load(qwen3.folder, order="document-first"))
    np.testing.assert_allclose(reranker.score(QUERY, TEXTS, mode="fast"), reranker.score(QUERY, TEXTS), atol=0.03)


@pytest.mark.parametrize("config", [tiny.text_config("qwen3"), tiny.jina_config()], ids=["qwen3", "jina"])
def test_calibration_gives_fast_and_cascade(load, tmp_path, config):
    chance = random.Random(0)
    documents = {str(number): random_text(12, chance) for number in range(16)}
    reranker = load(tiny.save_model(tmp_path / "model", config), store=tmp_path / "store")
    reranker.index(documents)
    reranker.calibrate([random_text(3, chance) for _ in range(32)], target=0.3)
    exact = reranker.score(QUERY, ids=list(documents))
    assert np.corrcoef(reranker.score(QUERY, ids=list(documents), mode="fast"), exact)[0, 1] > 0.2
    best = reranker.rank(QUERY, ids=list(documents), mode="cascade", rescore=4)[0]
    assert best.logit == pytest.approx(exact[best.index], abs=1e-4)


def test_it_teaches_on_our_own_decoder(load, qwen3):
    teacher = TeacherModel(str(qwen3.folder), load().engine, 1)
    pairs = [(QUERY, TEXTS[0]), ("owls", TEXTS[1]), (QUERY, TEXTS[2])]
    got = teacher.logits(pairs)
    teacher.close()
    np.testing.assert_allclose(got, [qwen3.score(*pair) for pair in pairs], atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({}, {"text_as": "pixels"}, "reads only text, so text_as='pixels' does not apply"),
        ({"architectures": ["JinaForRanking"]}, {}, "JinaForRanking is neither"),
        ({"use_sliding_window": True}, {}, "sliding-window"),
        ({"use_bidirectional_attention": True}, {}, "bidirectional"),
        ({"hidden_act": "gelu"}, {}, "unsupported activation"),
        ({"rope_parameters": {"rope_type": "yarn"}}, {}, "unsupported rotary scaling 'yarn'"),
        ({"architectures": ["Qwen3ForSequenceClassification"]}, {}, "lacks score.weight"),
    ],
)
def test_a_model_that_cannot_run_is_refused_with_the_reason(load, qwen3, tmp_path, changes, settings, message):
    folder = shutil.copytree(qwen3.folder, tmp_path / "model")
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))
    with pytest.raises(SkimrankError, match=message):
        load(folder, **settings)
