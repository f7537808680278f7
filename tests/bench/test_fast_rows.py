"""`fast` is timed at a named setting, at calibration's choice, and with a readout file."""

import json

import pytest

from skimrank import Reranker

SIZES = "--candidates", 4, "--repetitions", 2, "--tier", "host", "--dtype", "float32", "--device", "cpu", "--json"


@pytest.fixture
def calibrations(monkeypatch):
    """The queries and the outcome of each."""
    made = []
    calibrate = Reranker.calibrate

    def recorded(self, queries, **options):
        made.append((queries, calibrate(self, queries, **options)))
        return made[-1][1]

    monkeypatch.setattr(Reranker, "calibrate", recorded)
    return made


def test_a_calibrated_setting_is_timed_and_its_file_gives_the_same_row(cli, qwen, collection, calibrations, tmp_path):
    def rows(*flags):
        ran = cli("bench", "--model", qwen, "-w", collection, "--work-dir", tmp_path / "work", *SIZES, *flags)
        assert ran.status == 0, ran.err
        return json.loads(ran.out)["rows"]

    named, chosen = rows("-r", "fast", "--depth", 1, "--calibrate", 100, "--target", -1)
    _, (queries, calibration) = calibrations
    assert len(queries) == 8  # of 10, since two are timed
    assert (chosen["system"], chosen["setting"]) == ("fast-calibrated", str(calibration.readout.setting))
    assert named["setting"] != chosen["setting"]
    (file := tmp_path / "mine.safetensors").write_bytes(calibration.readout.to_bytes())
    kept, from_file = rows("-r", "fast-calibrated", "--target", -1, "--readout", file)
    assert len(calibrations) == 2
    for field in ("setting", "stored_bytes", "executed_tflops", "rms_error"):
        assert from_file[field] == kept[field] == chosen[field]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["-r", "fast-readout"], "needs --readout FILE"), (["--readout", "absent"], "absent: no such file")],
)
def test_bad_options_are_named(cli, arguments, message):
    ran = cli("bench", *arguments)
    assert ran.status == 1
    assert message in ran.err


LEAN = "--depth", 4, "--first", 3, "--tail", "short", "--components", 16


def test_a_lean_setting_costs_what_calibration_says(cli, qwen, calibrations):
    def row(*flags):
        ran = cli("bench", "--model", qwen, "-r", "fast", "--no-errors", *SIZES, *flags)
        assert ran.status == 0, ran.err
        return json.loads(ran.out)["rows"][0]

    lean = row(*LEAN)
    ((_, calibration),) = calibrations
    (trial,) = calibration.trials
    assert lean["setting"] == "document-first, layers 3 to 4, 50% kept, short tail, 16 components"
    assert lean["stored_bytes"] == pytest.approx(
        trial.bytes, rel=0.01
    )  # which is of the few documents that it was fitted on
    assert lean["rms_error"] is None
    assert lean["executed_tflops"] < row("--depth", 4)["executed_tflops"] / 2


def test_eval_fits_to_a_teachers_file_of_the_collections_ids(cli, qwen, collection, calibrations, tmp_path):
    lines = (f"q{query} Q0 d{id_} 0 {(query * id_) % 5} x\n" for query in range(10) for id_ in range(12))
    (scores := tmp_path / "teacher.trec").write_text("".join(lines))
    flags = "--mode", "fast", "--mode", "cascade", "--rescore", 1, "--calibrate", 4, "--queries", 1, "--candidates", 3
    ran = cli("eval", collection, "--model", qwen, "--output", tmp_path, "--teacher", scores, *LEAN, *flags)
    assert ran.status == 0, ran.err
    ((_, calibration),) = calibrations
    assert calibration.readout.teacher
    assert "layers 3 to 4" in ran.out
