"""A release of torch or Numba may change the private parts that the CPU's kernels use."""

import sys
from types import SimpleNamespace

import pytest
import torch

from files import noise
from skimrank_kernels import notices
from skimrank_kernels.cpu import onednn

numba = pytest.importorskip("numba")

pytestmark = pytest.mark.skipif(not onednn._AVAILABLE or sys.platform != "linux", reason="for Linux on x86")
OPERATORS = "_reorder_linear_weight", "_linear_pointwise", "_is_mkldnn_bf16_supported"


def forget():
    notices._given.clear()
    onednn._works.cache_clear()
    onednn.int8_works.cache_clear()


@pytest.fixture
def survives(load, caplog):
    """Scores with all in order. Its result checks the scores again, and the one notice that names the library."""

    def scores(**settings):
        reranker = load(device="cpu", **settings)
        return [reranker.score(query, ["A passage.", noise(64, 64)]) for query in ("Why?", "And why not?")]

    def check(library, tolerance=1e-4, **settings):
        forget()
        torch.testing.assert_close(scores(**settings), want, atol=tolerance, rtol=0)
        (record,) = (record for record in caplog.records if not record.message.startswith("int8"))
        assert record.message.startswith(library)
        assert "\n" not in record.message

    want = scores()
    assert not caplog.records
    yield check
    forget()


def replace_operator(monkeypatch, name, replacement=None):
    operators = {other: getattr(torch.ops.mkldnn, other) for other in OPERATORS if other != name}
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace(**operators, **{name: replacement} if replacement else {}))


@pytest.mark.parametrize("name", OPERATORS[:2])
def test_a_missing_operator(survives, monkeypatch, name):
    replace_operator(monkeypatch, name)
    survives("oneDNN")


def test_a_missing_test_for_bfloat16(survives, monkeypatch):
    replace_operator(monkeypatch, "_is_mkldnn_bf16_supported")
    survives("oneDNN", tolerance=0.1, dtype="bfloat16")


@pytest.mark.parametrize(
    "change",
    [
        lambda real, x, *rest: real(x, *rest[:-1]),
        lambda real, x, weight, bias, *rest: real(x, weight, bias, "none", [], ""),
    ],
    ids=["signature", "meaning"],
)
def test_a_changed_operator(survives, monkeypatch, change):
    real = torch.ops.mkldnn._linear_pointwise

    def changed(*arguments):
        return change(real, *arguments)

    changed.binary = real.binary
    replace_operator(monkeypatch, "_linear_pointwise", changed)
    survives("oneDNN")


@pytest.mark.skipif(not onednn.has_int8_instructions(), reason="needs VNNI")
@pytest.mark.parametrize("operator", [None, SimpleNamespace(default=lambda x, weight: x)], ids=["missing", "changed"])
def test_the_int8_operator(survives, monkeypatch, operator):
    monkeypatch.setattr(torch.ops.onednn, "qlinear_pointwise", operator)
    survives("oneDNN", tolerance=0.1, int8=True)


@pytest.mark.parametrize(("int8", "tolerance"), [(False, 1e-4), (True, 0.1)])
def test_kernels_that_numba_cannot_compile(survives, monkeypatch, int8, tolerance):
    from skimrank_kernels.cpu import attention, compiler, norms, round_rows

    def untyped(job):
        job.no_such_field = 1

    for module in (attention, norms, round_rows):
        for name, value in vars(module).items():
            if isinstance(value, compiler.Kernel):
                monkeypatch.setattr(module, name, compiler.Kernel(untyped, {}))
    survives("Numba", tolerance, int8=int8)


def test_internals_that_numba_has_changed(survives, monkeypatch):
    for name in ("attention", "lanes"):
        monkeypatch.delitem(sys.modules, f"skimrank_kernels.cpu.{name}")
    monkeypatch.setattr(numba.extending, "register_model", lambda: None)
    survives("Numba")
