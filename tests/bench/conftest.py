import json
import random

import pytest

from skimrank_bench.random_model import random_text


@pytest.fixture
def collection(tmp_path):
    """A BEIR folder. Query n is words of document n, which is its relevant one; the last documents have no query."""
    chance, folder = random.Random(0), tmp_path / "made-up"
    (folder / "qrels").mkdir(parents=True)
    texts = [random_text(chance.randint(8, 70), chance) for _ in range(12)]
    corpus = [{"_id": f"d{n}", "title": "", "text": text} for n, text in enumerate(texts)]
    queries = [{"_id": f"q{n}", "text": " ".join(text.split()[:4])} for n, text in enumerate(texts[:10])]
    for name, records in (("corpus", corpus), ("queries", [{"_id": "unjudged", "text": "bal"}, *queries])):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    (folder / "qrels/test.tsv").write_text(
        "query-id\tcorpus-id\tscore\n" + "".join(f"q{n}\td{n}\t1\n" for n in range(10))
    )
    return folder
