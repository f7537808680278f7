"""That `bench check` passes where all is right, fails where it is not, and always ends."""

import inspect
import json
import math
import os
import pkgutil
import re
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

import skimrank
import skimrank_kernels
from check_programmes import shrink
from skimrank_bench.check import kernels, supervisor
from skimrank_bench.check.bounds import judge
from skimrank_bench.check.programme import make_steps
from skimrank_bench.check.speed import beside_target
from skimrank_bench.check.steps import Options
from skimrank_bench.check.targets import TIMED
from skimrank_bench.check.trials import Arguments
from skimrank_bench.speed.rows import Row
from skimrank_kernels import TORCH

TESTS = Path(__file__).parents[1]


@pytest.fixture
def check(cli, monkeypatch, tmp_path):
    """Runs the command on one of `check_programmes`, and returns what `cli` does and the JSON lines by name."""
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(TESTS)])))

    def run(programme, *arguments):
        if programme:
            monkeypatch.setattr(supervisor, "PROGRAMME", f"check_programmes:{programme}")
        ran = cli("bench", "check", "--output", tmp_path / "check.jsonl", *arguments)
        records = map(json.loads, (tmp_path / "check.jsonl").read_text().splitlines())
        return ran, {record["name"]: record for record in records}

    return run


def script(*steps):
    return "scripted", *(f"--only={step}" for step in steps)


def statuses(records):
    return [record["status"] for name, record in records.items() if name != "summary"]


def test_a_step_that_breaks_is_followed_by_a_fresh_process(check):
    ran, records = check(*script("pass", "differ", "raise", "follow", "pass", "die", "pass"))
    assert ran.status == 1
    assert statuses(records) == ["passed", "failed", "failed", "not run", "passed", "failed", "passed"]
    first, same, *later = (records[name]["figures"]["process"] for name in ("0 pass", "1 differ", "4 pass", "6 pass"))
    assert first == same
    assert len({first, *later}) == 3
    assert "chatter" not in ran.out
    assert len(ran.out.splitlines()) == len(records)


def test_a_missed_target_and_a_broken_peer_are_no_failures(check):
    ran, records = check(*script("miss timing", "raise peer", "pass"))
    assert (ran.status, statuses(records)) == (0, ["missed", "not run", "passed"])
    assert check(*script("raise timing"))[0].status == 1
    assert check(*script("raise peer", "follow"))[0].status == 3


def test_the_output_holds_no_private_path(check, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "Mary Major"))
    ran, records = check(*script("raise"), "--work-dir", tmp_path)
    for text in (ran.out, json.dumps(records)):
        assert "CUDA error" in text
        assert "y.so" in text
        assert not re.search(f"Mary|Major|alice|skimrank-check-|{re.escape(str(TESTS))}|\x1b", text)
    assert "check_programmes.py" in records["0 raise"]["figures"]["traceback"]
    assert not list(tmp_path.glob("skimrank-check-*"))


def is_running(process):
    try:
        return psutil.Process(process).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_step_that_hangs_is_stopped_and_the_rest_run(monkeypatch, check):
    monkeypatch.setattr(supervisor, "_LEAST_STEP_SECONDS", 0)
    ran, records = check(*script("hang", "pass"), "--time-limit", 9)
    assert (ran.status, statuses(records)) == (1, ["failed", "passed"])


@pytest.mark.parametrize(("last", "status"), [("pass", 3), ("pass timing", 0)])
def test_nothing_outlasts_the_time_limit(monkeypatch, check, last, status):
    started = []
    monkeypatch.setattr("skimrank_bench.check.report.asdict", lambda outcome: started.append(outcome) or vars(outcome))
    ran, records = check(*script("hang timing", last), "--time-limit", 3)
    assert (ran.status, statuses(records)) == (status, ["not run", "not run"])
    assert not any(map(is_running, started[0].figures.values()))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--time-limit", "nan"], "time_limit must be between"),
        (["--output", "nowhere/check.jsonl"], "nowhere/check.jsonl: No such file"),
        (["--work-dir", "nowhere"], "nowhere: No such file"),
    ],
)
def test_bad_options_are_named(cli, arguments, message):
    ran = cli("bench", "check", *arguments)
    assert ran.status == 1
    assert message in ran.err


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_with_no_gpu_it_says_so(check):
    ran, _ = check(None)
    assert ran.status == 1
    assert "no CUDA device; `--device cpu`" in ran.err


@pytest.mark.parametrize(
    ("options", "message"),
    [({"model": "some/name"}, "is not a folder"), ({"only": ["kernal"]}, "starts with 'kernal'")],
)
def test_an_unknown_model_or_step_is_refused(tmp_path, options, message):
    with pytest.raises(skimrank.SkimrankError, match=message):
        make_steps(Options(device="cpu", work_dir=tmp_path, **options))


def test_every_triton_kernel_has_a_check():
    modules = [
        import_module(found.name) for found in pkgutil.iter_modules(skimrank_kernels.__path__, "skimrank_kernels.")
    ]
    launchers = {
        name.removesuffix("_triton") for module in modules for name in vars(module) if name.endswith("_triton")
    }
    with_kernels = {
        module.__name__.partition(".")[2] for module in modules if "\n@kernel(" in inspect.getsource(module)
    }
    assert launchers | with_kernels <= set(kernels.KERNELS)
    assert "scatter" in launchers & with_kernels
    assert all(callable(getattr(Arguments, name)) for name in kernels.KERNELS)


def outcomes(folder, *only, model="tiny", device="cpu", dtype="bfloat16"):
    """In this process, where faults can be planted."""
    steps = make_steps(Options(str(model), device, dtype, only, brief=True, work_dir=folder))
    return {outcome.name: outcome.status for step in steps if not step.skip for outcome in step.run()}


def one_element_off(*arguments):
    out = TORCH.swiglu(*arguments)
    out[-1, -1] += out[-1].square().mean().sqrt() / 2
    return out


def truncating(kv, rows, values, scales):
    TORCH.quantize(kv, rows, values, scales)
    values.copy_(kv[rows].transpose(0, 1) / scales[..., None])


def without_unquantised_prefixes(qkv, sequences, *rest):
    return TORCH.attention(qkv, sequences if sequences.quantised else replace(sequences, prefixes=None), *rest)


KERNEL_FAULTS = [
    ("add_norm", lambda x, *rest: TORCH.add_norm(x.clone(), *rest)),  # the residual is not written back
    ("attention", lambda qkv, *rest: TORCH.attention(qkv, *rest[:3], 0, *rest[4:])),  # the wrong layer of a prefix
    ("attention", lambda *arguments: TORCH.attention(*arguments) * 1.1),
    ("attention", without_unquantised_prefixes),
    ("round_rows", lambda x, how, *rest: TORCH.round_rows(x, how._replace(bias=None), *rest)),
    ("rescale", lambda x, bias: TORCH.rescale(x, None)),
    ("quantize", truncating),
    ("readout", lambda *arguments: TORCH.readout(*arguments).bfloat16().float()),
    ("rotary", lambda qkv, turns, heads, norms, eps: TORCH.rotary(qkv, turns, heads, None, eps)),
    ("swiglu", one_element_off),
    ("swiglu", lambda x: TORCH.swiglu(x).index_fill_(1, torch.tensor([5]), torch.nan)),
]


@pytest.mark.parametrize(("name", "faulty"), KERNEL_FAULTS, ids=[name for name, _ in KERNEL_FAULTS])
def test_a_faulty_kernel_fails(monkeypatch, tmp_path, name, faulty):
    title = f"kernel {name}, bfloat16"
    for kernel, status in ((partial(getattr(TORCH, name)), "passed"), (faulty, "failed")):
        monkeypatch.setattr(kernels, "ops_for", lambda *_, kernel=kernel: TORCH._replace(**{name: kernel}))
        assert outcomes(tmp_path, title)[title] == status


@pytest.fixture(scope="module")
def mode_steps(tmp_path_factory):
    """By name, with transformers' logits at hand."""
    only = ["mode exact, bfloat16, inline", "mode fast, bfloat16, inline"]
    only += ["mode exact, FP8", "mode exact, float32", "mode cascade"]
    only += ["mode exact, int8", "mode exact on cold prefixes", "mode exact on warm prefixes, bfloat16, from disk"]
    folder = tmp_path_factory.mktemp("check")
    steps = make_steps(Options("tiny", "cpu", "bfloat16", only, brief=True, work_dir=folder))
    for step in steps:
        if not step.name.startswith("mode"):
            list(step.run())
    return {step.name: step for step in steps if step.name.startswith("mode")}


def with_ops(**faulty):
    return lambda patch: patch("skimrank_engine.models.decoder.ops_for", lambda *_: TORCH._replace(**faulty))


def without_deepstack(patch):
    patch(torch.Tensor, "index_add_", lambda x, *_: x)


def swapped_norms(qkv, turns, kv_heads, norms, eps):
    TORCH.rotary(qkv, turns, kv_heads, norms.flip(0), eps)


def halved_scales(kv, rows, values, scales):
    TORCH.quantize(kv, rows, values, scales)
    scales /= 2


def rounded_to_sixteen_bits(*arguments):
    return TORCH.attention(*arguments).bfloat16().float()


MODE_FAULTS = {
    "no DeepStack": ("exact, bfloat16, inline", without_deepstack),
    "swapped norms": ("exact, bfloat16, inline", with_ops(rotary=swapped_norms)),
    "no rotation": ("fast, bfloat16, inline", with_ops(rotary=lambda *_: None)),
    "wrong scales": ("fast, bfloat16, inline", with_ops(quantize=halved_scales)),
    "no shared head": ("exact, FP8, from host", with_ops(attention=lambda *given: TORCH.attention(*given[:3]))),
    "no head in int8": ("exact, int8, from host", with_ops(attention=lambda *given: TORCH.attention(*given[:3]))),
    "lost precision": ("exact, float32, from host", with_ops(attention=rounded_to_sixteen_bits)),
    "cold prefixes unread": (
        "exact on cold prefixes, bfloat16, from host",
        with_ops(attention=without_unquantised_prefixes),
    ),
    "stored prefixes unread": (
        "exact on warm prefixes, bfloat16, from disk",
        with_ops(attention=without_unquantised_prefixes),
    ),
    "others' logits": ("cascade, bfloat16, from host", with_ops(readout=lambda *given: TORCH.readout(*given).flip(0))),
}


@pytest.mark.parametrize(("name", "plant"), MODE_FAULTS.values(), ids=MODE_FAULTS)
def test_a_faulty_mode_fails(mode_steps, monkeypatch, name, plant):
    step = mode_steps[f"mode {name}"]
    before = [outcome.status for outcome in step.run()]
    assert "passed" in before
    assert "failed" not in before
    plant(monkeypatch.setattr)
    assert "failed" in [outcome.status for outcome in step.run()]


def test_a_bound_that_would_let_anything_pass_is_called_inconclusive():
    right = {("query", "a"): 1.0, ("query", "b"): -1.0}
    results = [(pair, SimpleNamespace(logit=logit, mode="exact")) for pair, logit in right.items()]
    for rounding, status in ((0.1, "passed"), (0.4, "inconclusive"), (math.nan, "inconclusive")):
        rounded = {pair: logit + rounding for pair, logit in right.items()}
        assert judge("", results, {"exact": [right, rounded]}).status == status


def test_it_takes_a_models_folder(smol, tmp_path):
    found = outcomes(tmp_path, "kernel rotary, float32", "mode exact, float32", model=smol, dtype="float32")
    assert list(found.values()).count("passed") >= 5
    assert set(found.values()) == {"noted", "passed"}


def test_a_figure_stands_beside_its_target():
    row = Row("", "", "", speedup=2.5, wall_pps=90, forward_pps=100)
    slow = beside_target("", "transformers", 3, row, {})
    assert (slow.status, slow.detail) == ("missed", "2.5x, target 3x")
    assert beside_target("", "its forward pass", 0.8, row, {}).status == "met"
    assert beside_target("", "the bus's rate", 0.8, row, {}).status == "not run"


def test_the_docs_give_the_same_targets():
    section = (TESTS.parent / "docs/benchmarks.md").read_text().split("## Speed on a GPU")[1].split("\n#")[0]
    documented = [float(size) / (100 if unit == "%" else 1) for size, unit in re.findall(r"([\d.]+)([×%])", section)]
    assert documented[:-2] == [target for timed in TIMED for target in timed.targets.values()]  # the last two need vLLM


@pytest.mark.gpu
def test_the_whole_check_passes_on_a_gpu(check):
    ran, records = check("shrunk", "--model", "tiny", "--brief", "--time-limit", 1800)
    assert ran.status == 0, ran.out
    assert ran.out.splitlines()[0].count(torch.cuda.get_device_name()) == 1
    lacking = {(9, 0): "$^", (8, 9): "gated"}.get(torch.cuda.get_device_capability(), "(?i)fp8|gated")
    for name, record in records.items():
        if re.search(lacking, name) or re.search("vllm|compile|pages|long", name):
            assert record["status"] == "skipped", record
        elif "against" in name:
            assert record["status"] in ("met", "missed"), record
        elif name.startswith(("kernel", "mode")):
            assert record["status"] in (("passed", "inconclusive") if "FP8" in name else ("passed",)), record
        else:
            assert record["status"] == "noted", record
    assert "mode exact on warm prefixes, int8, from gpu: images" in records
    assert "speed exact-int8, passages, from gpu: against its own dtype" in records
    assert "mode fast, bfloat16, graph replay: tokens" in records
    assert "speed indexing, passages: against transformers" in records


@pytest.mark.gpu
def test_a_graph_that_replays_nothing_fails(monkeypatch, tmp_path, card):
    shrink(monkeypatch.setattr)
    replay = torch.cuda.CUDAGraph.replay
    done = set()
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: graph in done or done.add(graph) or replay(graph))
    found = outcomes(tmp_path, "mode fast, bfloat16, graph replay", device=None)
    assert found["mode fast, bfloat16, graph replay: tokens"] == "failed"
