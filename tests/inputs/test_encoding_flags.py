"""Excel's cp1252, in every file that `calibrate`, `eval` and `train` read."""

import json

import pytest

WORDS = ["café", "crème", "façade", "naïve", "señor"]


@pytest.fixture
def folder(tmp_path):
    files = {
        "corpus.csv": ["id,text", *(f"{word},{word} text" for word in WORDS)],
        "queries.csv": ["id,text", *(f"{word}?,the {word}" for word in WORDS)],
        "qrels.tsv": ["query-id\tcorpus-id\tscore", *(f"{word}?\t{word}\t1" for word in WORDS)],
        "run.trec": [f"{query}? Q0 {word} {n} {-n} run" for query in WORDS for n, word in enumerate(WORDS)],
    }
    for name, lines in files.items():
        (tmp_path / name).write_text("\n".join(lines), encoding="cp1252")
    return tmp_path


def test_calibrate(cli, load, qwen, folder):
    load(store=folder / "store").index({word: word for word in WORDS})
    ran = cli(
        *("calibrate", folder / "queries.csv", "--run", folder / "run.trec", "--qrels", folder / "qrels.tsv"),
        *("--model", qwen, "--store", folder / "store", "--depth", 1, "--encoding", "cp1252", "--json"),
    )
    assert json.loads(ran.out)["fusion_source"] == "from labels"


def test_eval(cli, folder):
    ran = cli(
        *("eval", folder, "--run", folder / "run.trec", "--mode", "none", "--measure", "P@1"),
        *("--output", folder / "eval", "--encoding", "cp1252", "--json"),
    )
    assert json.loads(ran.out)[0]["standings"][0]["value"]["mean"] == pytest.approx(1 / len(WORDS))


def test_train(cli, qwen, folder):
    ran = cli(
        *("train", folder / "corpus.csv", "--queries", folder / "queries.csv", "--qrels", folder / "qrels.tsv"),
        *("--run", folder / "run.trec", "--teacher-scores", folder / "run.trec", "--negatives", 1, "--rank", 2),
        *("--model", qwen, "--store", folder / "store", "--output", folder / "adapter", "--text-as", "tokens"),
        *("--stage1-epochs", 1, "--stage2-epochs", 0, "--encoding", "cp1252"),
    )
    assert ran.status == 0, ran.err
    assert json.loads((folder / "adapter" / "skimrank.json").read_text())["text_as"] == "tokens"
