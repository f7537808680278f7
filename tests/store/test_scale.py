import json
import subprocess
import sys

import pytest

from files import noise
from skimrank import DocumentFiles


def test_indexing_querying_and_deleting_never_scan_a_table(load, tmp_path):
    """What keeps their cost flat as a store grows."""
    reranker, statements = load(store=tmp_path, disk_cache_bytes=10_000), set()
    catalogue = reranker.engine.store.catalogue
    connections = [link.connection() for link in (catalogue._reader, catalogue._writer)]
    for connection in connections:
        connection.set_trace_callback(statements.add)
    (table := tmp_path / "table.csv").write_text("text\nferry\nowls\n")
    reranker.index(DocumentFiles([table]))
    reranker.index({str(number): noise(64, 64, number) for number in range(4)})
    reranker.rank("query", ids=["0", "3"])
    reranker.delete(["1"])
    for connection in connections:
        connection.set_trace_callback(None)
    statements = {sql for sql in statements if not sql.strip().startswith("PRAGMA")}
    plans = {
        row[3] for sql in statements if not sql.startswith("--") for row in catalogue.query(f"EXPLAIN QUERY PLAN {sql}")
    }
    assert any("SEARCH documents" in plan for plan in plans)
    # The first three tables hold a few rows, and eviction stops at the first entry that may stay.
    bounded = ("SCAN usage", "SCAN facts", "SCAN readouts", "SCAN entries USING INDEX entries_by_age", "SCAN CONSTANT")
    assert not [plan for plan in plans if "SCAN" in plan and not plan.startswith(bounded)]
    assert not [plan for plan in plans if "entries_by_age (kept=?)" in plan]


@pytest.mark.slow
def test_memory_is_flat_from_ten_thousand_documents_to_a_hundred_thousand(qwen, tmp_path):
    peaks = []
    for count in (10_000, 100_000):
        command = [sys.executable, "-m", "skimrank_bench.scale", qwen, tmp_path / str(count), str(count)]
        print(printed := subprocess.check_output(command, text=True))
        peaks.append(json.loads(printed)["peak_mb"])
    assert peaks[1] < 1.1 * peaks[0]
