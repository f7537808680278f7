import pytest

from skimrank import DocumentFiles


@pytest.mark.slow
def test_every_shard_is_pruned(qwen, tmp_path, monkeypatch):
    pytest.importorskip("ray")
    from skimrank.cluster import ClusterReranker

    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    (folder := tmp_path / "docs").mkdir()
    files = [folder / f"{number}.txt" for number in range(10)]
    for file in files:
        file.write_text(file.name)
    with ClusterReranker(qwen, store=tmp_path / "store", shards=2, dtype="float32", device="cpu") as cluster:
        cluster.index(DocumentFiles(folder))
        cluster.index({"named": "by a program"})
        for file in files[2:]:
            file.unlink()
        assert cluster.index(DocumentFiles(folder), prune=True).removed == 8
        assert list(cluster.ids()) == ["0.txt", "1.txt", "named"]
