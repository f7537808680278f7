"""Engines that need processes of their own: tensor parallelism, a failed start, and stock vLLM."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch

from reference import Reference
from skimrank import SkimrankError
from skimrank_engine.pairs.corpus import owners_of
from skimrank_engine.scoring.readout import FastSetting, Readout

pytestmark = pytest.mark.vllm

QUERY = "ferry fare?"


def test_tensor_parallel_workers_load_their_own_heads_and_all_exit(share, documents, assert_match):
    """With no room on disk, every entry has to be sent to both."""
    settings = {"visual_tokens": "int8", "disk_cache_bytes": 0}
    vllm, native = share("vllm", tensor_parallel_size=2, **settings), share("native", **settings)
    for order in ("document-first", "query-first"):
        for each in (vllm, native):
            readouts, weights = each.engine.readouts, torch.linspace(-1, 1, 128).view(2, 64)
            readouts.save(Readout(FastSetting(order, 3, 0.5), weights, 0.0, 0.0, readouts.fitted_on(None), 1.0, 0.0))
        assert_match(*(each.score(QUERY, documents[1:], mode="fast") for each in (vllm, native)))
    (engine,) = vllm.engine.backend.engines.values()
    processes = [psutil.Process(engine.process.pid), *psutil.Process(engine.process.pid).children(recursive=True)]
    assert len(processes) >= 3
    assert {link.laddr.ip for each in processes for link in each.net_connections("inet")} <= {"127.0.0.1"}
    vllm.close()
    psutil.wait_procs(processes, timeout=5)
    assert all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in processes)


def test_a_failed_start_names_its_cause(load, on_cpu, capfd):
    reranker = load(backend="vllm", vllm_options={"no_such_option": 1})
    with pytest.raises(SkimrankError, match=r"vLLM did not start: .*no_such_option"):
        reranker.score(QUERY, ["a ferry"])
    assert capfd.readouterr().out == ""


def test_stock_vllm_on_cached_embeddings(qwen, load, on_cpu, documents, assert_match):
    engine, prompts = load().engine, []
    prompt, image_token = engine.router.whole(None).prompt(QUERY), engine.model.prompter.image_token
    for candidate in engine.corpus.inline(documents):
        (window,) = candidate.outline.split(prompt.room)
        ids = [*prompt.head.ids.tolist(), *window.ids.tolist(), *prompt.tail.ids.tolist()]
        ids = [id_ for id_, before in zip(ids, [None, *ids], strict=False) if not id_ == before == image_token]
        (entries,) = engine.encoder.features([window], owners_of([candidate]))
        grids = [engine.corpus.windower.tiles(sheet)[1:3] for sheet in window.sheets]
        prompts.append((ids, [(entry.values.clone(), *grid) for entry, grid in zip(entries, grids, strict=True)]))
    arguments = on_cpu | {"kv_cache_memory_bytes": 1 << 25}
    script = Path(__file__).with_name("stock.py")
    ran = subprocess.run(
        [sys.executable, script], input=pickle.dumps((qwen, arguments, prompts)), stdout=subprocess.PIPE, check=True
    )
    assert_match(*json.loads(ran.stdout), Reference(qwen).scores(QUERY, documents))
