"""What `index` encodes and keeps: when a file changes, when the weights do, and with no visual tokens."""

import json

import pytest

import tiny
from files import encoded, noise, pdf
from readouts import with_lean_readout, with_margin_readout
from skimrank import IndexingError
from skimrank_engine.scoring.encoding import Encoder
from skimrank_engine.scoring.prefixes import Prefixes

PAGES = [f"page {number} of the ferry guide" for number in range(6)]
SETTINGS = {"max_pixels": 8192, "text_as": "pixels", "order": "document-first"}


@pytest.fixture
def built(monkeypatch):
    """How many sheets have been encoded, and how many prefixes computed."""
    counts = {"sheets": 0, "prefixes": 0}
    encode = Encoder._build_batch
    compute = Prefixes.compute

    def counting(name, function):
        def counted(self, items, *arguments, **options):
            counts[name] += len(items)
            return function(self, items, *arguments, **options)

        return counted

    monkeypatch.setattr(Encoder, "_build_batch", counting("sheets", encode))
    monkeypatch.setattr(Prefixes, "compute", counting("prefixes", compute))
    return counts


def logits(reranker, mode):
    (result,) = reranker.rank("ferry?", ids=["deck"], mode=mode)
    return [part.logit for part in result.parts]


def kinds(reranker):
    return {kind for (kind,) in reranker.engine.store.catalogue.query("SELECT kind FROM entries")}


@pytest.mark.parametrize(
    ("changed", "new_pages", "settings"),
    [
        (pdf([*PAGES, "appended"]), 1, {}),
        (pdf([*PAGES, "appended"]), 1, {"store": None}),
        (pdf([*PAGES, "appended"]), 1, {"keep_visual_tokens": False}),
        (pdf(["inserted", *PAGES[::-1], PAGES[0]]), 1, {}),
        (pdf([*PAGES[:3], PAGES[3] + ".", *PAGES[4:]]), 1, {}),
        (pdf(PAGES, font="Courier"), 6, {}),  # each page's own stream is as it was
    ],
    ids=["appended", "in memory", "no visual tokens", "reordered", "one dot", "a shared font"],
)
def test_only_pages_that_look_different_are_encoded(load, tmp_path, built, changed, new_pages, settings):
    reranker = with_margin_readout(load(**SETTINGS | {"store": tmp_path} | settings))
    reranker.index({"deck": pdf(PAGES)})
    built.update(sheets=0, prefixes=0)
    reranker.index({"deck": changed})
    got = {"fast": logits(reranker, "fast")}
    assert built == {"sheets": new_pages, "prefixes": new_pages}
    got["exact"] = logits(reranker, "exact")
    fresh = with_margin_readout(load(**SETTINGS))
    fresh.index({"deck": changed})
    for mode, own in got.items():
        assert own == pytest.approx(logits(fresh, mode), abs=1e-3)
    reranker.delete(["deck"])
    assert not list(tmp_path.glob("*/*/*"))
    assert (kinds(reranker), reranker.engine.tiers.host.used) == (set(), 0)


def test_a_text_that_grows_keeps_its_first_pages(load, tmp_path, built):
    reranker = load(store=tmp_path, text_as="pixels", font_size=72)
    text = " ".join(f"word{number}" for number in range(60))
    reranker.index({"text": text})
    assert built["sheets"] > 2
    built["sheets"] = 0
    reranker.index({"text": text + "s"})
    assert built["sheets"] == 1


def test_a_store_without_visual_tokens_remembers_it(load, tmp_path, built, cli):
    def reopen(**settings):
        return with_margin_readout(load(store=tmp_path, **SETTINGS, **settings))

    reranker = reopen()
    reranker.index({"deck": pdf(PAGES[:2])})
    want = {mode: pytest.approx(logits(reranker, mode), abs=1e-4) for mode in ("fast", "exact")}
    assert cli("store", "compact", "--store", tmp_path, "--drop-visual-tokens").status == 0
    assert not json.loads(cli("store", "info", "--store", tmp_path, "--json").out)["keeps_visual_tokens"]
    built["sheets"] = 0
    reranker = reopen()
    reranker.index({"deck": pdf(PAGES[:2]), "note": "owls"})
    assert (logits(reranker, "fast"), built["sheets"]) == (want["fast"], 1)
    assert (logits(reranker, "exact"), built["sheets"]) == (want["exact"], 3)
    assert kinds(reranker) == {"prefix"}
    reopen(keep_visual_tokens=True).index({"note": "owls"})
    reopen().index({"deck": pdf(PAGES[:2])})
    assert len(reranker.engine.store.catalogue.query("SELECT 1 FROM entries WHERE kind = 'visual'")) == 3


def test_a_store_of_codes_alone(load, tmp_path, built):
    reranker = load(store=tmp_path, keep_visual_tokens=False, **SETTINGS)
    with_lean_readout(reranker, {str(number): text for number, text in enumerate(PAGES)})
    reranker.index({"deck": pdf(PAGES)})
    before = logits(reranker, "fast")
    built.update(sheets=0, prefixes=0)
    reopened = load(store=tmp_path, **SETTINGS)
    reopened.index({"deck": pdf([*PAGES, "appended"])})
    assert logits(reopened, "fast")[:6] == pytest.approx(before, abs=1e-4)
    assert built == {"sheets": 1, "prefixes": 1}
    assert {path.suffix for path in tmp_path.glob("*/*/*")} == {".pack"}
    reopened.delete(list(reopened.ids()))
    assert not list(tmp_path.glob("*/*/*"))


def test_a_damaged_image_is_refused_though_nothing_is_encoded(load, tmp_path, built):
    reranker = load(store=tmp_path, keep_visual_tokens=False)
    photo = encoded(noise(64, 64))
    with pytest.raises(IndexingError, match="'cut'"):
        reranker.index({"whole": photo, "cut": photo[:5000]})
    assert (list(reranker.ids()), kinds(reranker), built["sheets"]) == (["whole"], set(), 0)


@pytest.mark.parametrize(
    ("change", "words"),
    [("model", "has other weights, so each"), ("adapter", "has other weights"), ("dtype", "another precision")],
)
def test_a_store_says_that_the_weights_differ_before_it_encodes(
    load, qwen, lora, tmp_path, built, caplog, change, words
):
    def heard(**settings):
        caplog.clear()
        at_estimate = []
        reranker = load(store=tmp_path / "store", **SETTINGS, **settings)
        reranker.index({"note": "owls"}, on_estimate=lambda _: at_estimate.extend(caplog.messages))
        assert at_estimate == caplog.messages
        return at_estimate

    assert heard() == heard() == []
    other = {"adapter": lora, "dtype": "bfloat16"}.get(change)
    settings = {change: other or tiny.save_model(tmp_path / "other", tiny.config("qwen"), seed=1)}
    (message,) = heard(**settings)
    assert words in message
    assert change == "dtype" or str(qwen) in message
    assert heard(**settings) == heard() == []


@pytest.mark.parametrize("version", [1, 2])
def test_an_old_store_is_judged_by_its_keys(load, released, request, caplog, version):
    store = released(version)
    own = load(request.path.parent / "format-1" / "model", store=store, text_as="pixels", max_pixels=8192)
    own.score("a", ids=list(own.ids()))
    assert caplog.messages == []
    load(store=store).index({"new": "owls"})
    (message,) = caplog.messages
    assert "other weights" in message
