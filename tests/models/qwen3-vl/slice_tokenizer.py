"""BPE only ever builds substrings of its input, so the tokens that are no such substring can go."""

import json
import random
import sys
from pathlib import Path

from tokenizers import Tokenizer, pre_tokenizers

from qwen_facts import CARD, CHARACTERS, FOLDER, whole_prompt


def in_bytes(text):
    ((spelled, _),) = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str(text)
    return spelled


def sliced(definition):
    fixed = in_bytes(whole_prompt("", "") + whole_prompt(CARD["query"], CARD["text"], CARD["instruction"]) + "yes no")
    free = set(in_bytes(CHARACTERS + "<"))  # which follows a query or a text, and may join its last characters
    model = definition["model"]
    vocab = {
        token: id_ for token, id_ in model["vocab"].items() if len(token) == 1 or token in fixed or set(token) <= free
    }
    merges = [pair for pair in model["merges"] if "".join(pair) in vocab]
    # Outside the vocabulary, added tokens would be numbered on from its size.
    vocab |= {token["content"]: token["id"] for token in definition["added_tokens"]}
    return definition | {"model": model | {"vocab": vocab, "merges": merges}}


if __name__ == "__main__":
    published = Path(sys.argv[1]).read_text()
    small = json.dumps(sliced(json.loads(published)), ensure_ascii=False, separators=(",", ":"))
    chance = random.Random(0)
    words = ["".join(chance.choices(CHARACTERS, k=chance.randint(1, 12))) for _ in range(20_000)]
    prompts = list(map(whole_prompt, words[::2], words[1::2]))
    want, got = ([each.ids for each in Tokenizer.from_str(text).encode_batch(prompts)] for text in (published, small))
    assert got == want
    (FOLDER / "tokenizer.json").write_text(small + "\n")
