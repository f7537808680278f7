"""Text is tokenised in pieces, and gives what the tokenizer makes of it whole."""

import gzip
import json
import random
from pathlib import Path
from unittest.mock import patch

import pytest
from huggingface_hub import hf_hub_download
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from files import real_data
from skimrank_bench.random_model import random_text
from skimrank_engine.models import tokenising

SCRAPS = [*" \n\t\r'!=-.a1東京の😀é\u0301\u0323\u1100\u1161ก่ا\u3000\U00020000", "the", " the", "'s", "\r\n", "ab", "12"]
RUNS = st.tuples(st.lists(st.sampled_from(SCRAPS), min_size=1, max_size=3), st.sampled_from([1, 2, 7, 300, 701, 2500]))


@pytest.fixture(scope="module", params=["tiny", "qwen", "qwen with digits in threes", "smol"])
def tokenizer(request, qwen):
    if request.param == "tiny":
        definition = (qwen / "tokenizer.json").read_text()
    elif request.param == "smol":
        definition = Path(hf_hub_download("HuggingFaceTB/SmolVLM-256M-Instruct", "tokenizer.json")).read_text()
    else:
        definition = gzip.decompress(real_data("qwen3-vl/tokenizer.json.gz").read_bytes()).decode()
    if "threes" in request.param:  # as GLM splits them
        definition = definition.replace(r"|\\p{N}|", r"|\\p{N}{1,3}|")
    return Tokenizer.from_str(json.dumps(json.loads(definition) | {"added_tokens": []}))


def assert_same_as_whole(tokenizer, text):
    whole = tokenizer.encode(text, add_special_tokens=False)
    tokens, is_all = tokenising.tokenise(tokenizer, text)
    assert is_all
    assert tokens.ids.tolist() == whole.ids
    assert tokens.starts.tolist() == [start for start, _ in whole.offsets]


@settings(max_examples=20)
@given(st.lists(RUNS, max_size=12))
@example([(["a\n"], 1), ([" "], 5000), (["\n"], 1)])
@example([(["!"], 1), (["\n"], 5001), (["  \n"], 3)])
@example([(["a"], 1), (["\u0301"], 5000), (["\u0323"], 1)])
@example([(["a "], 400), (["\x04"], 9000), (["!? b"], 900)])
def test_runs_of_awkward_characters(tokenizer, runs):
    with patch.object(tokenising, "PIECE", 2 * tokenising.OVERLAP):
        assert_same_as_whole(tokenizer, "".join("".join(scraps) * times for scraps, times in runs))


@pytest.mark.parametrize("letters", ["ACGT", "的一是不了人我在有他这为之大来以个中上们龘", "0123456789", SCRAPS])
def test_text_with_no_spaces_or_no_order(tokenizer, letters):
    assert_same_as_whole(tokenizer, "".join(random.Random(0).choices(letters, k=20_000)))


def test_it_stops_just_after_the_tokens_that_are_wanted(tokenizer):
    text = random_text(20_000, random.Random(0))
    tokens, is_all = tokenising.tokenise(tokenizer, text, most=256)
    assert not is_all
    assert len(tokens.ids) == 257
    assert tokens.ids.tolist() == tokenizer.encode(text, add_special_tokens=False).ids[:257]
