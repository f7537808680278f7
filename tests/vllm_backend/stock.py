"""Scores the pickled prompts on standard input twice with stock vLLM. It is a script because vLLM patches torch."""

import json
import os
import pickle
import sys

import psutil

from skimrank_bench.stock_vllm import StockVllm

if __name__ == "__main__":
    os.environ["VLLM_PLUGINS"] = "vllm_on_cpu"
    folder, arguments, prompts = pickle.load(sys.stdin.buffer)
    stock = StockVllm(folder, "float32", 512, **arguments)
    print(json.dumps([stock.score(prompts), stock.score(prompts)]))
    assert {link.laddr.ip for link in psutil.Process().net_connections("inet")} <= {"127.0.0.1"}
    stock.close()
