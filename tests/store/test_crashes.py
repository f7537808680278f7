"""After a kill, a full disk or a second writer, nothing acknowledged is lost and scores equal a clean run's."""

import random
import runpy
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

INDEXER = Path(__file__).with_name("indexer.py")
passage = runpy.run_path(INDEXER)["passage"]


def start(*arguments, before=()):
    command = [*before, sys.executable, INDEXER, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.fixture
def check(load, cli):
    def whole(store, acknowledged):
        reranker = load(store=store, text_as="pixels")
        ids = list(reranker.ids())
        assert set(acknowledged) <= set(ids)
        clean = load(text_as="pixels").score("query", [passage(int(id_)) for id_ in ids])
        assert reranker.score("query", ids=ids) == pytest.approx(clean, abs=1e-4)
        assert cli("store", "verify", "--store", store).status == 0
        return reranker

    return whole


@pytest.mark.parametrize("kills", [3, pytest.param(25, marks=pytest.mark.slow)])
def test_an_indexer_killed_at_random_points(qwen, tmp_path, check, kills):
    chance, acknowledged = random.Random(kills), []
    for _ in range(kills):
        with start(qwen, tmp_path, len(acknowledged), 10**6) as indexer:
            acknowledged += indexer.stdout.readline().split()
            time.sleep(chance.uniform(0, 0.15))
            indexer.kill()
            acknowledged += indexer.stdout.read().split()
    assert len(acknowledged) >= 4 * kills
    reranker = check(tmp_path, acknowledged)
    everything = [str(number) for number in range(len(acknowledged) + 8)]
    reranker.index({id_: passage(int(id_)) for id_ in everything})
    check(tmp_path, everything)


def test_two_writers_with_overlapping_documents(qwen, tmp_path, check):
    writers = [start(qwen, tmp_path, first, last) for first, last in ((0, 100), (20, 120))]
    assert [writer.communicate()[1] for writer in writers] == ["", ""]
    check(tmp_path, map(str, range(120)))


def test_a_full_disk(qwen, tmp_path, check):
    (small := tmp_path / "small").mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=2m none "$0" && exec "$@"', small]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("needs a private mount namespace")
    out, err = start(qwen, small / "store", 0, 1000, tmp_path / "rescued", before=mounted).communicate()
    assert "No space left" in err or "disk is full" in err
    assert "scored 2" in err, "queries go on from memory"
    assert 0 < len(out.split()) < 1000
    check(tmp_path / "rescued", out.split())
