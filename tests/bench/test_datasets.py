import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from files import encoded, noise, real_data
from skimrank import SkimrankError
from skimrank_bench.datasets import Dataset
from skimrank_bench.quality.protocol import Protocol
from skimrank_bench.quality.task import load_task

PAGES = [encoded(noise(64, 64, seed)) for seed in range(3)]


def parquet(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def vidore(folder, prefix="", **more):
    """Two shards of pages that all come from one file, and a training split to be left alone."""
    for shard, numbers in enumerate(([0, 1], [2])):
        columns = {"corpus-id": numbers, "image": [{"bytes": PAGES[n], "path": None} for n in numbers]}
        extra = {name: [values[n] for n in numbers] for name, values in more.items()}
        path = folder / f"{prefix}corpus/test-0000{shard}-of-00002.parquet"
        parquet(path, **columns, **{"doc-id": ["report"] * len(numbers)}, **extra)
    parquet(folder / f"{prefix}queries/test-00000-of-00001.parquet", **{"query-id": [0, 1], "query": ["owls", "ferry"]})
    for split, pages in (("test", [2, 0]), ("train", [1, 1])):
        judged = {"query-id": [0, 1], "corpus-id": pages, "score": [1.0, 2.0]}
        parquet(folder / f"{prefix}qrels/{split}-00000-of-00001.parquet", **judged)
    return str(folder)


@pytest.mark.parametrize("subset", [None, "french"])
def test_vidore_pages_are_known_by_their_own_ids(tmp_path, subset):
    dataset = Dataset(vidore(tmp_path, f"{subset}-" if subset else ""), subset=subset)
    assert list(dataset) == [(str(number), page, "") for number, page in enumerate(PAGES)]
    assert dataset.qrels == {"0": {"2": 1}, "1": {"0": 2}}
    with pytest.raises(SkimrankError, match="no text for BM25"):
        dataset.bm25(dataset.queries, 2)


@pytest.mark.parametrize("column", ["markdown", "text"])
def test_a_pages_text_serves_only_the_first_stage(tmp_path, column):
    dataset = Dataset(vidore(tmp_path, **{column: ["the ferry", "a guest house", "barn owls"]}))
    assert [item.document for item in dataset] == PAGES
    assert [list(scores) for scores in dataset.bm25(dataset.queries, 1).values()] == [["2"], ["0"]]


def test_vidores_single_table(tmp_path):
    images = [{"bytes": PAGES[n], "path": None} for n in (0, 0, 1, 2)]
    names, queries = ["a b.png", "a b.png", "c.png", "d.png"], ["owls", "ferry", "owls", None]
    parquet(tmp_path / "data/test-00000-of-00001.parquet", image=images, image_filename=names, query=queries)
    dataset = Dataset(str(tmp_path))
    assert [item.document for item in dataset] == PAGES
    judged = {text: list(dataset.qrels[id_]) for id_, text in dataset.queries.items()}
    assert judged == {"owls": ["c.png"], "ferry": ["a b.png"]}  # the last, as vidore-benchmark's evaluator has it


def test_pages_are_evaluated_by_hub_name(cli, qwen, tmp_path, monkeypatch):
    folders = {("vidore/reports", "dataset"): vidore(tmp_path / "snapshot")}
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, repo_type, **_: folders[name, repo_type])
    ran = cli("eval", "vidore/reports", "--preset", "vidore", "--model", qwen, "--output", tmp_path, "--json")
    (result,) = json.loads(ran.out)
    assert (result["dataset"], result["measure"], result["candidates"]) == ("reports", "nDCG@5", 3)
    assert [standing["system"] for standing in result["standings"]] == ["corpus order", "exact"]


def test_calibration_shares_no_query_with_the_test(collection):
    queries = collection / "queries.jsonl"
    records = [json.loads(line) for line in queries.read_text().splitlines()]
    records[1]["text"] = records[-1]["text"]
    queries.write_text("\n".join(map(json.dumps, records)))
    task = load_task(str(collection), Protocol(calibration_queries=4, candidates=2))
    assert set(task.held_out) == {"q6", "q7", "q8", "q9"}
    assert list(task.tested) == ["q1", "q2", "q3", "q4", "q5"]


def test_a_slice_of_documents_keeps_their_queries(collection):
    task = load_task(str(collection), Protocol(documents=3))
    assert (list(task.tested), sorted(task.items)) == (["q0", "q1", "q2"], ["d0", "d1", "d2"])


def test_a_given_run_is_cut_and_beir_drops_the_querys_own_id(collection):
    (run := collection / "run.trec").write_text(
        "q1 Q0 d3 3 1.0 x\nq1 Q0 q1 1 9.0 x\nq1 Q0 d1 2 2.0 x\nq1 Q0 d4 4 0.5 x\nother Q0 d5 1 1.0 x\n"
    )
    task = load_task(str(collection), Protocol("beir", run=run, candidates=2))
    assert (list(task.first_stage["q1"]), list(task.tested), task.unretrieved) == (["d1", "d3"], ["q1"], 9)
    with pytest.raises(SkimrankError, match="lacks the candidates 'q1'"):
        load_task(str(collection), Protocol(run=run))


def test_bad_collections_are_named(collection):
    with pytest.raises(SkimrankError, match="no qrels table for the split 'dev'"):
        Dataset(str(collection), "dev")
    with pytest.raises(SkimrankError, match="no such folder"):
        Dataset(str(collection / "absent"))
    with (collection / "corpus.jsonl").open("a") as file:
        file.write('{"_id": "d3", "text": "again"}\n')
    with pytest.raises(SkimrankError, match="line 13: duplicate id 'd3'"):
        list(Dataset(str(collection)))


def test_token_counts(cli, qwen, collection):
    (collection / "corpus.jsonl").write_text(json.dumps({"_id": "d0", "text": "bal bal bal"}))
    counts = json.loads(cli("bench", "tokens", collection, "--model", qwen, "--json").out)
    assert (counts["documents"], counts["characters"], counts["visual_tokens"]) == (1, 11, 28)
    assert counts["saving"] == 1 - 28 / counts["text_tokens"]


@pytest.mark.slow
@pytest.mark.parametrize(("options", "expected"), [((), 0.686), (("--k1", 0.9, "--b", 0.4), 0.676)])
def test_bm25_on_scifact(cli, tmp_path, options, expected):
    ran = cli("eval", real_data("data/scifact"), "--mode", "none", "--output", tmp_path, "--json", *options)
    assert round(json.loads(ran.out)[0]["standings"][0]["value"]["mean"], 3) == expected
