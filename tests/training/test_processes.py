"""Real processes: two at once through accelerate, and one that is killed."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}


def assert_same_run(got, want, tolerance):
    reports = [json.loads((folder / "training.json").read_text()) for folder in (got, want)]
    assert reports[0]["ndcg"] == reports[1]["ndcg"]
    torch.testing.assert_close(*(report["losses"] for report in reports), atol=0, rtol=10 * tolerance)
    adapters = (load_file(folder / "adapter_model.safetensors") for folder in (got, want))
    torch.testing.assert_close(*adapters, atol=tolerance, rtol=0)


@pytest.mark.slow
def test_two_processes_train_what_one_does(tmp_path, cli, command, cross_encoder):
    """Batches of 7 and 1 queries divide unevenly, and leave the second process a step with nothing to do."""
    at = command.index("--teacher-scores")
    command[at : at + 2] = "--teacher", cross_encoder
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", 2]
    launch += ["--main_process_ip", "127.0.0.1", "--main_process_port", port, "-m", "skimrank"]
    arguments = [*launch, *command, "--output", tmp_path / "two", "--json"]
    ran = subprocess.run(list(map(str, arguments)), env=os.environ | LOOPBACK, capture_output=True, timeout=600)
    assert ran.returncode == 0, ran.stderr.decode()
    assert list(json.loads(ran.stdout)["gain"]) == ["stage 1", "stage 2"]

    assert cli(*command, "--output", tmp_path / "one", "--store", tmp_path / "other-store").status == 0
    assert_same_run(tmp_path / "two", tmp_path / "one", 1e-5)


KILLED_WHILE_SAVING = """
import os, signal, torch
from skimrank.cli import main
from skimrank_engine.workflows.training import output

def save(state, file, whole=torch.save):
    whole(state, file)
    if len(state["report"]["losses"].get("stage 1", ())) == 2:
        file.truncate(1000)
        os.kill(os.getpid(), signal.SIGKILL)

torch.save = save
output.plot_training = lambda *_: None
main()
"""


@pytest.mark.usefixtures("no_chart")
def test_a_killed_run_resumes_to_the_same_adapter(tmp_path, cli, command):
    """It dies halfway through the checkpoint of its second step."""
    command += ["--stage1-epochs", 2, "--micro-batch", 7, "--no-gradient-checkpointing"]
    arguments = [sys.executable, "-c", KILLED_WHILE_SAVING, *command, "--output", tmp_path / "killed"]
    killed = subprocess.run([*map(str, arguments), "--save-every", "1"], timeout=600)
    assert killed.returncode == -signal.SIGKILL
    assert not (tmp_path / "killed" / "stage-1").exists()

    ran = cli(*command, "--output", tmp_path / "killed")
    assert (ran.status, "Resuming" in ran.err) == (0, True)
    assert cli(*command, "--output", tmp_path / "whole").status == 0
    assert_same_run(tmp_path / "killed", tmp_path / "whole", 0)
