"""Wall-clock time of each feature through Python, HTTP and the command line, on small and large inputs.

python -m skimrank_bench.interfaces prints a table. Its model is tiny, so what shows is the cost around the model.
"""

import json
import random
import statistics
import subprocess
import sys
import urllib.request
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from skimrank import DocumentFiles, Reranker
from skimrank.server.app import create_app
from skimrank.server.running import in_background
from skimrank_engine.base.devices import choose_placement

from .load_test import small_checkpoint
from .random_model import random_text
from .speed.timing import clocked, in_own_thread

_WORDS_A_PAGE = 1_700


def _milliseconds(function: Callable[[], object], times: int) -> str:
    durations = [clocked(function)[1] for _ in range(times)]
    return f"{1e3 * statistics.median(durations):,.0f}"


def post(url: str, request: dict[str, Any]) -> None:
    body = urllib.request.Request(
        f"{url}/v1/rerank", json.dumps(request).encode(), {"Content-Type": "application/json"}
    )
    with urllib.request.urlopen(body) as reply:
        reply.read()


def run_command(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "skimrank", *map(str, arguments)], check=True, capture_output=True)


def main(folder: Path) -> None:
    placement, chance = choose_placement(None, None), random.Random(0)
    model = in_own_thread(placement, partial(small_checkpoint, folder, placement))
    texts = {str(number): random_text(12, chance) for number in range(1_000)}
    texts["long"] = random_text(100 * _WORDS_A_PAGE, chance)
    (corpus := folder / "corpus.jsonl").write_text(
        "\n".join(json.dumps({"id": k, "text": v}) for k, v in texts.items())
    )
    flags = "--model", model, "--text-as", "pixels", "--store"
    ids, short, long = list(texts), random_text(5, chance), random_text(500, chance)

    def row(name: str, python: Callable[[], object], *command: object, http: str = "", times: int = 1) -> None:
        print(
            f"| {name} | {_milliseconds(python, times)} | {http} | {_milliseconds(partial(run_command, *command), 1)} |"
        )

    print("| ms | Python | HTTP | Command line |")
    with Reranker(model, store=folder / "api", text_as="pixels") as reranker:
        row("Start-up and warm-up / `--help`", reranker.warm_up, "--help")
        row("Index", partial(reranker.index, DocumentFiles([corpus])), "index", corpus, *flags, folder / "cli")
        calibrate = partial(reranker.calibrate, max_queries=32, depth=2, keep=0.5, order="document-first")
        setting = "--max-queries", 32, "--depth", 2, "--keep", 0.5, "--fast-order", "document-first"
        row("Calibrate", calibrate, "calibrate", *setting, *flags, folder / "cli")
        cases = {f"{count:,} of one line": (short, ids[:count]) for count in (1, 100, 1_000)}
        cases |= {"100 of one line, 500-token query": (long, ids[:100]), "1 of 100 pages": (short, ["long"])}
        with in_background(create_app(reranker)) as url:
            for mode in ("exact", "fast"):
                for name, (query, chosen) in cases.items():
                    request: dict[str, Any] = {"query": query, "ids": chosen, "mode": mode}
                    reranker.rank(**request)  # stores the prefixes
                    http = _milliseconds(partial(post, url, request), 3)
                    command = "rank", query, "--mode", mode, *(f"--id={id_}" for id_ in chosen), *flags, folder / "api"
                    row(f"`{mode}`, {name}", partial(reranker.rank, **request), *command, http=http, times=3)


if __name__ == "__main__":
    with TemporaryDirectory(prefix="skimrank-interfaces-") as scratch:
        main(Path(scratch))
