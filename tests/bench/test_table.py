"""The papers' table: that its figures are those of `eval` and `bench`, and that names stay text."""

import csv
import io
import json
import re
import shutil
from statistics import fmean

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from skimrank import read_run
from skimrank_bench.datasets import Dataset
from skimrank_bench.quality.markup import Column, Table, as_csv, as_latex, as_markdown
from skimrank_engine.datasets.metrics import Interval

NAMES = st.text("ab=+-@;,\"'`|\\&%$#_{}~^<>[]* é", min_size=1).map(str.strip).filter(bool)


def read_csv(path):
    return {row["System"]: row for row in csv.DictReader(io.StringIO(path.read_text()))}


def test_every_system_has_its_quality_and_its_cost(cli, load, qwen, bert, collection, tmp_path):
    ran = cli(
        *("eval", collection, "--table", "--model", qwen, "--dtype", "float32", "--device", "cpu", "--fusion"),
        *("--output", tmp_path, "--candidates", 3, "--queries", 3, "--cross-encoder", bert, "--instruction", "Find."),
        *("--mode", "exact", "--mode", "fast", "--mode", "cascade", "--rescore", 1, "--text-as", "pixels"),
        *("--calibrate", 4, "--fast-order", "document-first", "--depth", 2, "--keep", 0.5),
    )
    assert ran.status == 0, ran.err
    folder = tmp_path / "made-up"
    rows = read_csv(folder / "table.csv")
    standings = json.loads((folder / "results.json").read_text())["standings"]
    assert list(rows) == [standing["system"] for standing in standings]
    for standing, row in zip(standings, rows.values(), strict=True):
        assert [float(row[f"nDCG@10{end}"]) for end in ("", " low", " high")] == list(standing["value"].values())
        assert row["System"] == "BM25" or all(row[name] for name in ("Tokens", "PPS", "TFLOPs", "Bytes a document"))
        assert all(row["System"] in text for text in (ran.out, (folder / "table.md").read_text().replace("\\", "")))

    def figures(name):
        return [float(rows[system][name]) for system in ("fast", "cascade", "exact", bert)]

    dataset = Dataset(str(collection))
    texts = {item.id: item.text for item in dataset}
    lists = {
        dataset.queries[query]: [texts[id_] for id_ in own] for query, own in read_run(folder / "BM25.trec").items()
    }
    reranker = load(text_as="pixels")
    results = [result for query, own in lists.items() for result in reranker.rank(query, own, instruction="Find.")]
    assert figures("Tokens")[:3] == pytest.approx([fmean(result.tokens for result in results)] * 3)
    fast, cascade, exact, peer = figures("Bytes a document")
    assert cascade == pytest.approx(fast + exact)
    assert peer == pytest.approx(fmean(len(text) for own in lists.values() for text in own))
    fast, cascade, exact, _ = figures("TFLOPs")
    assert fast < cascade < fast + exact
    assert (folder / "table.tex").read_text().count(r"\\") == 1 + len(rows)


def test_several_collections_have_a_table_of_means(cli, bert, collection, tmp_path):
    other = shutil.copytree(collection, tmp_path / "$\\other_$")
    (other / "qrels/test.tsv").write_text("q0\td1\t1\n")
    flags = "--mode", "none", "--cross-encoder", bert, "--candidates", 2, "--queries", 2, "--output", tmp_path / "out"
    ran = cli("eval", collection, other, "--table", *flags)
    assert ran.status == 0, ran.err
    own = [read_csv(tmp_path / "out" / folder.name / "table.csv")[bert] for folder in (collection, other)]
    both = read_csv(tmp_path / "out/table.csv")[bert]
    assert both[f"{other.name} nDCG@10"] == own[1]["nDCG@10"]
    assert float(both["Mean nDCG@10"]) == pytest.approx(fmean(float(row["nDCG@10"]) for row in own))
    assert 1 / float(both["PPS"]) == pytest.approx(fmean(1 / float(row["PPS"]) for row in own))


def named(name):
    return Table([name], [Column(name, [Interval(-0.5, -1, 0)], "{:+.1f}".format)], name)


@given(NAMES)
@example('=HYPERLINK("x")')
@example('a;"=1+1')
def test_no_csv_cell_is_a_formula(name):
    text = as_csv(named(name))
    heading, row = csv.reader(io.StringIO(text))
    assert row[1:] == ["-0.5", "-1", "0"]
    assert row[0] == heading[1]
    assert row[0].replace("'", "") == name.replace("'", "")
    assert not any(part.lstrip(' "').startswith(tuple("=+-@")) for part in row[0].split(";"))


@given(NAMES)
def test_markdown_shows_a_name_as_it_is(name):
    blocks = MarkdownIt().enable(["table", "strikethrough"]).parse(as_markdown(named(name)._replace(caption="")))
    cells = [block.children for block in blocks if block.type == "inline"]
    assert {piece.type for cell in cells for piece in cell} == {"text"}
    assert ["".join(piece.content for piece in cell) for cell in cells] == ["System", name, name, "-0.5 (-1.0 to +0.0)"]


@given(NAMES)
@example(r"\input{secret} 100% a_b")
def test_latex_runs_nothing_in_a_name(name):
    cell, figure = as_latex(named(name)).splitlines()[6].split(" & ")
    assert figure == r"$-$0.5 ($-$1.0, +0.0) \\"
    left = re.sub(r"\\text[a-z]+\{(\\char34)?\}|\\[&%$#_{}]|\{[\[*]?\}", "", cell)
    assert not set(left) & set('\\&%$#_{}~^<>|[*"`')
    assert "--" not in cell
