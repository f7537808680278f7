"""Replicas of the published collections, read as the loaders of MTEB and ViDoRe read them."""

import gzip
import json
from fnmatch import fnmatch

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from files import encoded, noise
from skimrank import SkimrankError
from skimrank_bench.datasets import Dataset
from skimrank_bench.quality.protocol import Protocol
from skimrank_bench.quality.task import load_task

SHARD = "00000-of-00001.parquet"
CORPUS = {"_id": ["a", "b", "c"], "title": ["Fares", "", ""], "text": ["the ferry", "barn owls", "owls and a ferry"]}
QUERIES = {"_id": ["q", "r", "unjudged"], "text": ["ferry", "owls", ""]}
QRELS = {"query-id": ["q", "r", "r", "q"], "corpus-id": ["a", "b", "c", "a"], "score": [1, 1, 0, 2]}
LISTS = {"query-id": ["q", "r"], "corpus-ids": [["b", "a"], ["a", "c", "b"]]}
OTHER_QRELS = {"query-id": ["q"], "corpus-id": ["c"], "score": [1]}
TEXTS = {"a": "Fares the ferry", "b": "barn owls", "c": "owls and a ferry"}
JUDGED = {"q": {"a": 2}, "r": {"b": 1, "c": 0}}


def save(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table(columns)
    if path.suffix == ".parquet":
        pq.write_table(table, path)
    elif path.suffix == ".tsv":
        rows = [columns, *(row.values() for row in table.to_pylist())]
        path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    else:
        lines = "".join(json.dumps(row) + "\n" for row in table.to_pylist()).encode()
        path.write_bytes(gzip.compress(lines) if path.suffix == ".gz" else lines)


def publish(folder, tables, card=True):
    """`tables` go from a configuration and a split to a file and its columns."""
    configs = {}
    for (config, split), (name, columns) in tables.items():
        save(folder / name, columns)
        configs.setdefault(config, []).append({"split": split, "path": name.replace(SHARD, "*")})
    if card:
        declared = [{"config_name": config, "data_files": files} for config, files in configs.items()]
        (folder / "README.md").write_text(f"---\n{yaml.safe_dump({'configs': declared})}---\n# A replica\n")
    return str(folder)


def pushed(split, prefix="", **tables):
    """As `push_to_hub` saves them."""
    folders = {name: "data" if name == "default" else prefix + name for name in tables}
    return {(prefix + name, split): (f"{folders[name]}/{split}-{SHARD}", tables[name]) for name in tables}


TEXT_PARTS = {"corpus": CORPUS, "queries": QUERIES}
INSTRUCTIONS = ["by night", None, None]
# Each with its subset and its queries' texts.
MTEB = {
    "json lines": (
        {
            ("corpus", "corpus"): ("corpus.jsonl", CORPUS),
            ("queries", "queries"): ("queries.jsonl", QUERIES),
            ("default", "train"): ("qrels/train.jsonl", OTHER_QRELS),
            ("default", "test"): ("qrels/test.jsonl", QRELS),
        },
        None,
        ["ferry", "owls"],
    ),
    "qrels under data": (
        pushed("test", **TEXT_PARTS, default=QRELS) | pushed("dev", default=OTHER_QRELS),
        None,
        ["ferry", "owls"],
    ),
    "lone splits": (pushed("train", **TEXT_PARTS) | pushed("dev", qrels=QRELS), None, ["ferry", "owls"]),
    "reranking in two languages": (
        pushed("test", "fr-", **TEXT_PARTS, qrels=QRELS, top_ranked=LISTS)
        | pushed("test", "de-", **TEXT_PARTS, qrels=OTHER_QRELS),
        "fr",
        ["ferry", "owls"],
    ),
    "an instruction column": (
        pushed("test", corpus=CORPUS, query=QUERIES | {"instruction": INSTRUCTIONS}, qrels=QRELS),
        None,
        ["ferry by night", "owls"],
    ),
    "an instruction table": (
        pushed("test", **TEXT_PARTS, default=QRELS, top_ranked=LISTS)
        | pushed("test", instruction={"query-id": ["r", "q"], "instruction": ["in barns", "by night"]}),
        None,
        ["ferry by night", "owls in barns"],
    ),
}


@pytest.mark.parametrize("card", [True, False])
@pytest.mark.parametrize("layout", MTEB)
def test_mtebs_layouts(tmp_path, layout, card):
    tables, subset, queries = MTEB[layout]
    dataset = Dataset(publish(tmp_path, tables, card), subset=subset)
    assert {item.id: item.text for item in dataset} == TEXTS
    assert dataset.qrels == JUDGED
    assert dataset.queries == dict(zip("qr", queries, strict=True))
    assert bool(dataset.top_ranked) == any("top_ranked" in config for config, _ in tables)


@pytest.fixture
def offline_datasets(monkeypatch, tmp_path):
    import datasets

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    return datasets


@pytest.mark.slow
@pytest.mark.parametrize("layout", MTEB)
def test_mtebs_own_loader_agrees(tmp_path, offline_datasets, layout):
    from mteb._create_dataloaders import _combine_queries_with_instruction_text, _corpus_to_dict
    from mteb.abstasks.retrieval_dataset_loaders import RetrievalDatasetLoader

    tables, subset, _ = MTEB[layout]
    folder = publish(tmp_path / "replica", tables)
    theirs = RetrievalDatasetLoader(folder, revision=None, config=subset).load()
    ours = Dataset(folder, subset=subset)
    assert {item.id: item.text for item in ours} == {
        row["id"]: _corpus_to_dict(row)["text"] for row in theirs["corpus"]
    }
    assert ours.qrels == theirs["relevant_docs"]
    assert ours.queries == {row["id"]: row["text"] for row in _combine_queries_with_instruction_text(theirs["queries"])}
    assert ours.top_ranked == {query: list(ids) for query, ids in (theirs["top_ranked"] or {}).items()}


def test_a_card_may_put_the_tables_anywhere(tmp_path):
    names = {"corpus": "en/docs.jsonl", "queries": "en/topics.jsonl", "qrels": "en/judged/all.jsonl"}
    tables = {(f"en-{part}", "x"): (names[part], own) for part, own in (TEXT_PARTS | {"qrels": QRELS}).items()}
    assert Dataset(publish(tmp_path, tables), subset="en").qrels == JUDGED
    card = tmp_path / "README.md"
    card.write_text(card.read_text().replace("en/docs", "../docs"))
    with pytest.raises(SkimrankError, match="jsonl' is outside the collection"):
        Dataset(str(tmp_path), subset="en")


def test_a_readme_that_is_no_card_changes_nothing(collection):
    for content in ("Café".encode("cp1252"), b"---\n: [\n---\n"):
        (collection / "README.md").write_bytes(content)
        assert len(Dataset(str(collection)).queries) == 10


def test_a_split_or_a_subset_is_never_guessed(tmp_path):
    folder = publish(tmp_path / "splits", pushed("dev", **TEXT_PARTS, qrels=QRELS) | pushed("train", qrels=OTHER_QRELS))
    with pytest.raises(SkimrankError, match="no qrels table for the split 'test', only for 'dev', 'train'"):
        Dataset(folder)
    assert Dataset(folder, "train").qrels == {"q": {"c": 1}}
    with pytest.raises(SkimrankError, match="has no subset 'fr'"):
        Dataset(folder, "dev", "fr")
    folder = publish(tmp_path / "subsets", MTEB["reranking in two languages"][0])
    for subset in (None, "it"):
        with pytest.raises(SkimrankError, match="--subset takes 'de', 'fr'"):
            Dataset(folder, subset=subset)


def test_a_collections_own_lists_are_the_candidates_and_their_order_tells_nothing(tmp_path):
    ids = [f"d{number}" for number in range(120)]
    corpus = {"_id": [*ids, "unlisted"], "text": ["barn"] * 119 + ["barn owls", "owls"]}
    queries = {"_id": ["q", "r"], "text": ["owls", "barn"]}
    qrels = {"query-id": ["q", "r"], "corpus-id": ["d0", "d0"], "score": [1, 1]}
    stages = []
    for order in (ids, ids[::-1]):
        lists = {"query-id": ["q"], "corpus-ids": [order]}
        folder = publish(tmp_path, pushed("test", corpus=corpus, queries=queries, qrels=qrels, top_ranked=lists))
        task = load_task(folder, Protocol())
        stages.append(list(task.first_stage["q"]))
    assert stages[0] == stages[1]
    assert sorted(stages[0]) == sorted(ids)
    assert task.unretrieved == 1
    assert list(load_task(folder, Protocol(candidates=1)).first_stage["q"]) == ["d119"]


def beir(folder):
    save(folder / "scifact/corpus.jsonl.gz", CORPUS)
    save(folder / f"scifact/queries/queries-{SHARD}", QUERIES | {"title": [""] * 3})
    save(folder / "scifact-qrels/test.tsv", QRELS)
    save(folder / "scifact-qrels/train.tsv", OTHER_QRELS)
    return folder / "scifact"


def test_beirs_judgements_are_in_a_second_folder(tmp_path):
    dataset = Dataset(str(beir(tmp_path)))
    assert {item.id: item.text for item in dataset} == TEXTS
    assert dataset.qrels == JUDGED
    assert Dataset(str(tmp_path / "scifact"), "train").queries == {"q": "ferry"}


def vidore_3(folder):
    pages = [{"bytes": encoded(noise(32, 32, seed)), "path": None} for seed in range(2)]
    corpus = {"corpus_id": [0, 1], "image": pages, "doc_id": ["report"] * 2, "markdown": ["ferry", "owls"]}
    queries = {"query_id": [0, 1, 2], "query": ["owls", "hiboux", "bac"], "language": ["english", "french", "french"]}
    qrels = {"query_id": [0, 1, 2], "corpus_id": [1, 1, 0], "score": [2, 2, 1], "content_type": [["Text"]] * 3}
    publish(folder, pushed("test", corpus=corpus | {"page_number_in_doc": [0, 1]}, queries=queries, qrels=qrels))
    (folder / "pdfs").mkdir()
    (folder / "pdfs/report.pdf").write_bytes(b"%PDF-")
    return folder


def test_vidore_3s_languages(tmp_path, cli):
    folder = str(vidore_3(tmp_path / "hr"))
    french = Dataset(folder, subset="French")
    assert french.queries == {"1": "hiboux", "2": "bac"}
    assert [item.id for item in french] == ["0", "1"]
    with pytest.raises(SkimrankError, match="no subset 'german'; --subset takes 'english', 'french'"):
        Dataset(folder, subset="german")
    flags = "--mode", "none", "--output", tmp_path / "out"
    assert "are in 'english', 'french', which are tested together" in cli("eval", folder, *flags).err
    cli("eval", folder, *flags, "--subset", "french")
    counts = {path.parent.name: json.loads(path.read_text())["queries"] for path in tmp_path.glob("out/*/*.json")}
    assert counts == {"hr": 3, "hr-french": 2}


def test_only_the_tables_are_downloaded(tmp_path, monkeypatch):
    folders = {"vidore/hr": vidore_3(tmp_path / "hr"), "BeIR/scifact": beir(tmp_path)}
    folders["BeIR/scifact-qrels"] = tmp_path / "scifact-qrels"

    def download(name, repo_type, allow_patterns, **_):
        assert repo_type == "dataset"
        for path in filter(lambda path: path.is_file(), folders[name].rglob("*")):
            if any(fnmatch(inside := path.relative_to(folders[name]), pattern) for pattern in allow_patterns):
                (copy := tmp_path / "cache" / name / inside).parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(path.read_bytes())
        return tmp_path / "cache" / name

    monkeypatch.setattr("skimrank_bench.layouts.answers", lambda *_: True)
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert Dataset("BeIR/scifact").qrels == JUDGED
    assert len(Dataset("vidore/hr", subset="french").queries) == 2
    assert not list(tmp_path.glob("cache/**/*.pdf"))


def test_an_image_query_is_not_taken_for_its_text(tmp_path):
    queries = QUERIES | {"image": [None, {"bytes": b"pixels"}, None]}
    with pytest.raises(SkimrankError, match="row 2: the query has an image"):
        Dataset(publish(tmp_path, pushed("test", corpus=CORPUS, queries=queries, qrels=QRELS)))
