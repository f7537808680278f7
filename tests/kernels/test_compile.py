import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

SHARED_MEMORY = {86: 99 << 10, 90: 227 << 10}
QUICK = [("qwen3-vl-2b", "bfloat16")]
REST = [(model, "bfloat16") for model in ("qwen3-vl-8b", "smolvlm-256m", "qwen2.5-vl-7b", "glm-4.1v-9b")]
REST += [("qwen3-vl-2b", "float32"), ("qwen3-vl-2b", "float16")]


def run_script(name, *arguments):
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    command = [sys.executable, Path(__file__).with_name(name), *map(str, arguments)]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize("arch", SHARED_MEMORY)
@pytest.mark.parametrize(("model", "dtype"), QUICK + [pytest.param(*case, marks=pytest.mark.slow) for case in REST])
def test_kernels_fit_the_card(arch, model, dtype):
    kernels = [json.loads(line) for line in run_script("compile_ahead.py", arch, model, dtype).splitlines()]
    assert {"_attention", "_add_norm", "_rotary", "_swiglu", "_quantize", "_readout"} <= {k["name"] for k in kernels}
    assert {k["name"] for k in kernels if k["int8_tensor_cores"]} == {"_decode_head", "_int8_product"}
    for kernel in kernels:
        assert kernel["shared"] <= SHARED_MEMORY[arch], kernel
        assert kernel["threads"] <= 1024, kernel
        assert not kernel["byte_loads"], f"int8 prefixes must be read in vectors: {kernel}"


@pytest.mark.parametrize("products", ["plain", "int8"])
def test_no_request_needs_a_kernel_that_warm_up_did_not_compile(qwen, products):
    warmed, served = json.loads(run_script("count_variants.py", qwen, products))
    assert served == warmed > 8
