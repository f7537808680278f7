import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from files import encoded, noise, pdf
from pages import pages

QUERY = "ferry fare?"


@pytest.fixture
def folder(tmp_path):
    (root := tmp_path / "docs" / "sub").mkdir(parents=True)
    (root.parent / "[red]a.TXT").write_text("The ferry costs 4 euros.")
    (root / "b.pdf").write_bytes(pdf(["one", "two"]))
    (root / "c.png").write_bytes(encoded(noise(64, 64)))
    return root.parent


@pytest.fixture
def flags(qwen):
    return "--model", qwen, "--dtype", "float32", "--max-pixels", 20_000


def test_help_imports_nothing_heavy():
    program = (
        "import sys, skimrank.cli; print(*{'torch', 'numpy', 'PIL', 'transformers', 'fastapi'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


def test_rank_gives_the_api_s_results(cli, load, folder, flags):
    files = sorted(path for path in folder.rglob("*.*"))
    want = load(max_pixels=20_000).rank(QUERY, files)
    got = json.loads(cli("rank", QUERY, *files, *flags, "--json").out)
    assert [(row["id"], row["logit"], row["page"]) for row in got] == [
        (files[r.index].name, r.logit, r.page) for r in want
    ]
    table = cli("rank", QUERY, folder, *flags).out
    assert "[red]a.TXT" in table
    assert "page " in table


def test_index_then_rank_the_store(cli, folder, flags, tmp_path):
    store = "--store", tmp_path / "store"
    assert "3 documents; the store will grow by about" in cli("index", folder, *flags, *store).out
    stored, direct = (json.loads(cli("rank", QUERY, *flags, *more, "--json").out) for more in (store, [folder]))
    assert {row["id"]: row["logit"] for row in stored} == pytest.approx({r["id"]: r["logit"] for r in direct}, abs=1e-4)
    assert cli("store", "delete", "sub/c.png", *store).status == 0
    assert "unknown id: 'sub/c.png'" in cli("rank", QUERY, *flags, *store, "--id", "sub/c.png").err
    assert json.loads(cli("store", "info", *store, "--json").out)["documents"] == 2


def test_one_bad_file_is_named_and_the_rest_are_indexed(cli, load, folder, flags, tmp_path):
    (folder / "cut.jpg").write_bytes(encoded(noise(200, 200), "JPEG")[:2000])
    (folder / "wide.txt").write_text("café au lait", encoding="cp1252")
    (folder / "notes.docx").write_bytes(b"PK")
    ran = cli("index", folder, *flags, "--store", tmp_path / "store")
    assert ran.status == 1
    assert all(name in ran.err for name in ("cut.jpg: unreadable image", "wide.txt: not UTF-8", "notes.docx"))
    assert list(load(store=tmp_path / "store").ids()) == ["[red]a.TXT", "sub/b.pdf", "sub/c.png"]


def test_render_writes_what_the_model_sees(cli, qwen, folder, tmp_path):
    assert cli("render", folder, "--model", qwen, "-o", tmp_path / "out").status == 0
    written = [np.asarray(Image.open(path)) for path in sorted((tmp_path / "out").iterdir())]
    want = [page for path in sorted(folder.rglob("*.*")) for page in pages(path)]
    assert len(written) == 4
    assert all(map(np.array_equal, written, want))


def test_render_reads_the_encoding_that_it_is_given(cli, qwen, tmp_path):
    for encoding in ("utf-8", "cp1252"):
        (file := tmp_path / f"{encoding}.txt").write_text("café crème", encoding=encoding)
        assert cli("render", file, "--model", qwen, "-o", tmp_path, "--encoding", encoding).status == 0
    assert (tmp_path / "cp1252.txt-001.png").read_bytes() == (tmp_path / "utf-8.txt-001.png").read_bytes()


def test_an_error_is_one_line_with_a_failing_status(qwen):
    command = [sys.executable, "-m", "skimrank", "rank", QUERY, "absent.pdf", "--model", qwen]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (1, "error: absent.pdf: No such file or directory\n")
