"""OpenVINO's rows. They run in a process of their own, since NNCF turns its telemetry off where it finds pytest."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

import tiny

pytestmark = pytest.mark.skipif(not (find_spec("openvino") and find_spec("nncf")), reason="needs the openvino extra")

# It refuses every connection and look-up before it is made. Telemetry would send from a thread or a child process.
WATCHED = """
import os, sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "urllib.Request"):
        os.write(2, f"REFUSED {event}\\n".encode())
        raise PermissionError(event)
    if event == "open" and "openvino_telemetry" + os.sep in str(arguments[0]):
        os.write(2, b"REFUSED telemetry\\n")
        os._exit(1)

sys.addaudithook(refuse)
from skimrank.cli import main
main()
"""


def bench(folder, model, *rows):
    home = folder / "home"
    home.mkdir(exist_ok=True)
    # Without CI, which turns telemetry off too.
    environment = {name: value for name, value in os.environ.items() if name not in ("CI", "TF_BUILD", "JENKINS_URL")}
    environment |= {"HOME": str(home), "MPLCONFIGDIR": str(folder / "matplotlib")}
    options = ["--model", model, "--device=cpu", "--dtype=float32", "--candidates=3", "--repetitions=1", "--json"]
    options += ["--batch-size=2", "--rounds=2", "--work-dir", folder / "work", *(f"--row={row}" for row in rows)]
    ran = subprocess.run(
        [sys.executable, "-c", WATCHED, "bench", *options], env=environment, capture_output=True, text=True, timeout=600
    )
    assert "REFUSED" not in ran.stderr
    assert ran.returncode == 0, ran.stderr
    assert list(home.rglob("*")) == []
    return {row["system"]: row for row in json.loads(ran.stdout)["rows"]}, ran.stderr


def test_it_gives_the_models_logits_and_reports_to_nobody(tmp_path, qwen):
    rows, log = bench(tmp_path, qwen, "openvino", "openvino-int8")
    assert rows["openvino"]["largest_error"] < 1e-3 < rows["openvino-int8"]["largest_error"] < 0.3
    assert log.count("Statistics of the bitwidth distribution") == 1  # the second round converted nothing
    assert len(list(tmp_path.glob("work/openvino-*/decoder.xml"))) == 2


@pytest.mark.slow
def test_a_later_run_converts_and_compiles_nothing(tmp_path, smol):
    written = []
    for _ in range(2):
        rows, _ = bench(tmp_path, smol, "openvino", "openvino-int8-static")
        assert rows["openvino"]["largest_error"] < 1e-3 < rows["openvino-int8-static"]["largest_error"] < 1
        written.append({path: path.stat().st_mtime_ns for path in tmp_path.glob("work/openvino-*/**/*.*")})
    assert written[0] == written[1]
    assert ".blob" in {path.suffix for path in written[0]}


@pytest.mark.slow
@pytest.mark.parametrize("config", [tiny.jina_config(), tiny.text_config("qwen3")], ids=["jina", "qwen3"])
def test_other_families_give_their_own_logits(tmp_path, config):
    rows, _ = bench(tmp_path, tiny.save_model(tmp_path / "model", config), "openvino")
    assert rows["openvino"]["note"] is None
    assert rows["openvino"]["largest_error"] < 1e-3
