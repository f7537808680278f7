"""Every setting is in the keys of what it changes, or is known to change nothing that is stored."""

import shutil
from dataclasses import fields
from pathlib import Path

import pytest
from PIL import Image

import tiny
from files import encoded, noise, pdf
from skimrank import Reranker
from skimrank_engine.settings import Settings

QUERY = "ferry fare?"
DOCUMENTS = {"text": "The ferry costs 4 euros. " * 30, "image": encoded(noise(256, 256))}
# With the document first, every kind of derived data is stored.
USUAL = {"device": "cpu", "dtype": "float32", "text_as": "pixels", "order": "document-first"}

# A setting, another value for it, and all the keys that then change. A Path names a fixture.
IN_KEYS = {
    "model": (Path("other_model"), {"visual tokens", "prefixes", "readout"}),
    "adapter": (Path("lora"), {"prefixes", "readout"}),
    "dtype": ("bfloat16", {"visual tokens", "prefixes"}),
    "visual_tokens": ("int8", {"visual tokens", "prefixes"}),
    "fp8": (True, {"prefixes", "readout"}),
    "int8": (True, {"visual tokens", "prefixes", "readout"}),
    "text_as": ("tokens", {"layouts", "readout", "text window", "text sheet"}),
    "font_size": (10, {"layouts", "readout", "text window", "text sheet"}),
    "line_spacing": (1.5, {"layouts", "readout", "text window", "text sheet"}),
    "max_pixels": (128 * 128, {"layouts", "readout", "image window", "image sheet"}),
    "prompt": ("yes-no", {"layouts", "prefixes", "readout", "text window", "image window"}),
    "template": ("Page: {document}\nQuery: {query}", {"layouts", "prefixes", "readout", "text window", "image window"}),
    "answers": ("no,yes", {"readout"}),
    "order": ("query-first", {"readout"}),
    "max_length": (160, {"text window"}),
}

# These leave scores alone, but for rounding. Each has a reason, and another value, or `...` if that is dear.
NO_EFFECT = {
    "store": ("where derived data is kept", None),
    "device": ("the same sums elsewhere; the dtype that it implies is in the keys", ...),
    "backend": ("the same decoder in other code; tests/vllm_backend compares the two", ...),
    "prefix_cache": ("a document that comes first has the same keys and values for every query", False),
    "keep_visual_tokens": ("what is not kept is encoded again", False),
    "batch_tokens": ("pairs in a batch do not see each other", 64),
    "gpu_cache_bytes": ("what is evicted is read or built again", 0),
    "host_cache_bytes": ("what is evicted is read or built again", 0),
    "disk_cache_bytes": ("what is evicted is built again", 0),
    "max_pending": ("when a request is refused", 1),
    "tensor_parallel_size": ("the same sums on more GPUs", ...),
    "gpu_memory_utilization": ("the size of vLLM's own cache", ...),
    "progress": ("only what the terminal shows", False),
}

# These may move a score, but nothing that is stored is computed with them.
NOT_STORED = {
    "revision": "it only chooses the files, and the keys are of their content",
    "adapter_revision": "it only chooses the files, and the keys are of their content",
    "readout": "it is checked against `Identity.readout`, and its layers and positions are in its prefixes' keys",
    "adapters": "a request that names one uses no prefix",
    "vllm_options": "they reach only vLLM's process, which builds no visual tokens or prefixes for the store",
}


def keys(reranker):
    engine = reranker.engine
    identity = engine.model.identity
    found = {
        "layouts": identity.layouts,
        "visual tokens": identity.visual_tokens,
        "prefixes": identity.prefixes(engine.model.prompter.head(None).key),
        "readout": identity.readout(None),
    }
    route = engine.router.whole(None)
    for name, document in DOCUMENTS.items():
        ((window,),) = route.windows(route.prompt(QUERY), [engine.corpus.read(document, name)])
        found[f"{name} window"] = window.key
        found[f"{name} sheet"] = window.sheet_keys
    return found


def scores(reranker):
    reranker.index(DOCUMENTS, prefixes=reranker.engine.model.profile.order == "document-first")
    return reranker.score(QUERY, ids=list(DOCUMENTS))


@pytest.fixture(scope="module")
def other_model(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("other"), tiny.config("qwen"), seed=1)


@pytest.fixture(scope="module")
def usual(tmp_path_factory, qwen):
    """The keys and scores under the usual settings, and a store that they have filled."""
    store = tmp_path_factory.mktemp("usual")
    with Reranker(qwen, store=store, **USUAL) as reranker:
        return keys(reranker), scores(reranker), store


def test_every_setting_is_in_exactly_one_table():
    assert sorted([*IN_KEYS, *NO_EFFECT, *NOT_STORED]) == sorted(field.name for field in fields(Settings))


@pytest.mark.parametrize("name", IN_KEYS)
def test_a_setting_changes_its_keys_and_meets_nothing_stale_in_a_store(load, request, tmp_path, usual, name):
    usual_keys, usual_scores, store = usual
    value, want = IN_KEYS[name]
    settings = USUAL | {name: request.getfixturevalue(value.name) if isinstance(value, Path) else value}
    fresh = load(store=tmp_path / "fresh", **settings)
    assert {kind for kind, key in keys(fresh).items() if key != usual_keys[kind]} == want

    changed = scores(fresh)
    assert changed != pytest.approx(usual_scores, abs=1e-4)
    used = load(store=shutil.copytree(store, tmp_path / "used"), **settings)
    assert used.score(QUERY, ids=list(DOCUMENTS)) == pytest.approx(changed, abs=1e-4)


@pytest.mark.parametrize("name", [name for name, (_, value) in NO_EFFECT.items() if value is not ...])
def test_a_setting_with_no_effect_leaves_keys_and_scores(load, tmp_path, usual, name):
    usual_keys, usual_scores, _ = usual
    reranker = load(**USUAL | {"store": tmp_path, name: NO_EFFECT[name][1]})
    assert keys(reranker) == usual_keys
    assert reranker.score(QUERY, list(DOCUMENTS.values())) == pytest.approx(usual_scores, abs=1e-4)


# What release 0.2.0 gives. Users' stores and readouts hold such keys, so these values must never be renewed.
RELEASED_MODEL = Path(__file__).parents[1] / "store" / "format-1" / "model"
RELEASED = {
    "defaults": {
        "settings": {},
        "layouts": "d090b089f85e33e02a65c539a45639fb",
        "visual tokens": "ea16932f3b7dcf22bfee1aa1992389ac",
        "precision": "16 or 32 bits",
        "prompt": "b10be904c432629575de5fc9c38acfc0",
        "text": [],
        "image": ["78bbd6f825ee1c9630de079a04cd7979"],
        "pdf": ["e530885ca76716d2250fd5be3b1a72f8", "3e09652ec12a5350bd92b6f61cb110b3"],
    },
    "everything changed": {
        "settings": {
            "dtype": "bfloat16",
            "visual_tokens": "int8",
            "fp8": True,
            "text_as": "pixels",
            "font_size": 10,
            "line_spacing": 1.5,
            "max_pixels": 16384,
            "prompt": "yes-no",
            "order": "query-first",
        },
        "layouts": "5e28156dca79082d02ca7bd4604d5847",
        "visual tokens": "f09c84f09bf15e1319d3953f41af4028",
        "precision": "fp8",
        "prompt": "2ec4caeb893da59558a4dbea654ab88d",
        "text": ["5478bca6a67dd7b45c1488357708b48c"],
        "image": ["78bbd6f825ee1c9630de079a04cd7979"],
        "pdf": ["88ee86f78d46793002718c9d96122d6b", "e809ce6979e6d44e13a1e6dc7ec226b9"],
    },
}


@pytest.mark.parametrize("want", RELEASED.values(), ids=RELEASED)
def test_stored_keys_keep_their_released_values(load, want):
    engine = load(RELEASED_MODEL, device="cpu", **want["settings"]).engine
    identity = engine.model.identity
    assert identity.layouts == want["layouts"]
    assert identity.visual_tokens == want["visual tokens"]
    assert identity.readout("Is it here?") == {
        "model or adapter": "38bb6245c890b746d88962eaf8cfbaf7",
        "precision": want["precision"],
        "prompt": want["prompt"],
        "text_as or render setting": want["layouts"],
        "instruction": "Is it here?",
    }
    documents = {
        "text": "The ferry costs 4 euros.",
        "image": Image.new("RGB", (100, 80), "teal"),
        "pdf": pdf(["one", "two"]),
    }
    for kind, document in documents.items():
        outline = engine.corpus.read(document, kind).outline
        sheets = [sheet for section in outline.layout.sections for sheet in section.sheets]
        assert [sheet.key(outline.source) for sheet in sheets] == want[kind]
