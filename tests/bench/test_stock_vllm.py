import os
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest import mock

from skimrank_bench.stock_vllm import StockVllm


def test_the_ranks_of_stock_vllm_meet_in_a_file(monkeypatch):
    """The lock file's vLLM does so unasked. This stands in for 0.26, whose TCP store listens on every interface."""
    executors = ModuleType("vllm.v1.executor")
    for name in ("uniproc_executor", "multiproc_executor"):
        setattr(executors, name, SimpleNamespace(get_distributed_init_method=lambda ip, port: f"tcp://{ip}:{port}"))
    places = []

    def start(*_, **__):
        for executor in (executors.uniproc_executor, executors.multiproc_executor):
            places.append(executor.get_distributed_init_method(os.environ["VLLM_HOST_IP"], 1))
        return mock.Mock()

    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(LLM=start, PoolingParams=dict))
    monkeypatch.setitem(sys.modules, executors.__name__, executors)
    monkeypatch.setattr("skimrank_bench.stock_vllm.require", lambda *_: None)
    with mock.patch.dict(os.environ):
        stock = StockVllm("model", "float32", 512)
    (place,) = set(places)
    assert place.startswith("file://")
    folder = Path(place.removeprefix("file://")).parent
    assert folder.is_dir()
    stock.close()
    assert not folder.exists()
