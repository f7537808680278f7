import json
import random
from types import SimpleNamespace

import pytest

from skimrank_bench.random_model import WORDS, random_text

pytest.importorskip("peft")


@pytest.fixture(scope="session")
def toy():
    """Eight short documents, ten queries that quote them, and a teacher's score for every pair."""
    chance = random.Random(0)
    documents = {f"d{n}": random_text(8, chance) for n in range(8)}
    queries = {f"q{n}": " ".join(chance.sample(documents[f"d{n % 8}"].split(), 3)) for n in range(10)}
    qrels = {f"q{n}": {f"d{n % 8}": 1.0} for n in range(10)}
    scores = {q: {d: (2 if d in qrels[q] else -2) + chance.gauss(0, 0.2) for d in documents} for q in queries}
    return SimpleNamespace(documents=documents, queries=queries, qrels=qrels, teacher_scores=scores)


@pytest.fixture
def fit(tmp_path, qwen, toy):
    """Trains briefly on `toy`. Each keyword goes to the data, the recipe or the settings, by its name."""
    from skimrank.training import Recipe, TrainingData, train

    def run(output="adapter", **changes):
        values = vars(toy) | {"model": qwen, "store": tmp_path / "store", "dtype": "float32", "device": "cpu"}
        values |= {"negatives": 2, "batch_size": 4, "micro_batch": 4, "eval_candidates": 3, "rank": 4, "alpha": 8}
        values |= {"gradient_checkpointing": False} | changes
        data, recipe = (
            kind(**{name: values.pop(name) for name in kind.__dataclass_fields__ if name in values})
            for kind in (TrainingData, Recipe)
        )
        return train(data, tmp_path / output, recipe, **values)

    return run


@pytest.fixture
def no_chart(monkeypatch):
    """Drawing it takes longer than these runs do."""
    monkeypatch.setattr("skimrank_engine.workflows.training.output.plot_training", lambda *_: None)


@pytest.fixture
def command(tmp_path, qwen, toy):
    """The arguments of a short run on `toy`, from files."""
    for name, texts in (("corpus", toy.documents), ("queries", toy.queries)):
        rows = (json.dumps({"_id": id_, "text": text}) for id_, text in texts.items())
        (tmp_path / f"{name}.jsonl").write_text("\n".join(rows))
    for name, table, row in (("qrels", toy.qrels, "{} 0 {} {}"), ("scores", toy.teacher_scores, "{} Q0 {} 0 {} t")):
        rows = (row.format(query, *item) for query, own in table.items() for item in own.items())
        (tmp_path / f"{name}.txt").write_text("\n".join(rows))
    return [
        *("train", tmp_path / "corpus.jsonl", "--queries", tmp_path / "queries.jsonl"),
        *("--qrels", tmp_path / "qrels.txt", "--teacher-scores", tmp_path / "scores.txt"),
        *("--model", qwen, "--store", tmp_path / "store", "--dtype", "float32", "--device", "cpu"),
        *("--negatives", 2, "--batch-size", 7, "--eval-candidates", 3),
    ]


@pytest.fixture(scope="session")
def cross_encoder(tmp_path_factory):
    """The folder of a small random BERT with one output."""
    from transformers import BertConfig, BertForSequenceClassification, BertTokenizer

    folder, words = tmp_path_factory.mktemp("teacher"), ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    BertTokenizer({word: id_ for id_, word in enumerate(words)}).save_pretrained(folder)
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    config = BertConfig(vocab_size=len(words), num_labels=1, initializer_range=0.5, **shape)
    BertForSequenceClassification(config).save_pretrained(folder)
    return folder
