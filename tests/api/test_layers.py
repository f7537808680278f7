"""What the bindings import."""

import ast
import subprocess
import sys
from pathlib import Path

import skimrank

ENTRIES = {"errors", "settings", "engine", "api.values", "api.files", "api.sharding", "workflows.training.job"}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_bindings_use_only_the_engines_entries():
    allowed = tuple(f"skimrank_engine.{entry}." for entry in ENTRIES)
    strays = [
        (path.name, name)
        for path in Path(skimrank.__file__).parent.rglob("*.py")
        if not path.name.startswith("bench")  # like the benchmarks that they run, these commands may use any part
        for name in imported(path)
        if name.startswith("skimrank_engine") and not f"{name}.".startswith(allowed)
    ]
    assert strays == []


def test_the_server_needs_nothing_of_the_command_line():
    files = list((Path(skimrank.__file__).parent / "server").glob("*.py"))
    assert files
    assert [name for path in files for name in imported(path) if "cli" in name.split(".")] == []


def test_what_ray_datas_workers_import_leaves_torch_out():
    program = "import sys, skimrank_engine.api.files, skimrank_engine.api.sharding; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
