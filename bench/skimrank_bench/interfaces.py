"""Wall-clock time of each feature through Python, HTTP and the command line, on small and large inputs.

python -m skimrank_bench.interfaces prints a table. Its model is tiny, so what shows is the cost around the model.
"""

import json
import random
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import methodcaller
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import typer
from PIL import Image

from skimrank import DocumentFiles, Reranker
from skimrank.client import Client
from skimrank.server.app import create_app
from skimrank.server.running import in_background
from skimrank_engine.base.devices import choose_placement
from skimrank_engine.base.page_ids import page_id

from .load_test import small_checkpoint
from .random_model import random_text
from .single_pages import pdf_of
from .speed.timing import clocked, in_own_thread

_LINES = 1_000
_PAGES = 100
_WORDS_A_PAGE = 1_700
_TIMES = 3
_SETTING = {"max_queries": 32, "depth": 2, "keep": 0.5, "first": 1, "tail": "short", "components": 32}


class Case(NamedTuple):
    name: str
    call: Callable[[Any], object]  # of a `Reranker` or a `Client`
    command: Sequence[object]


def run_command(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "skimrank", *map(str, arguments)], check=True, capture_output=True)


@contextmanager
def served(reranker: Reranker) -> Iterator[Client]:
    with in_background(create_app(reranker)) as url, Client(url) as client:
        yield client


def _write_inputs(folder: Path, chance: random.Random) -> list[Path]:
    texts = {str(number): random_text(12, chance) for number in range(_LINES)}
    texts["long"] = random_text(_PAGES * _WORDS_A_PAGE, chance)
    lines = (json.dumps({"id": id_, "text": text}) for id_, text in texts.items())
    (corpus := folder / "corpus.jsonl").write_text("\n".join(lines))
    (deck := folder / "deck.pdf").write_bytes(pdf_of([random_text(6, chance) for _ in range(_PAGES)]))
    return [corpus, deck]


def _filling(files: list[Path]) -> Iterator[Case]:
    """Each interface has an empty store of its own for these."""
    name = f"Index {_LINES:,} lines, and a text and a PDF of {_PAGES} pages"
    yield Case(name, methodcaller("index", DocumentFiles(files)), ["index", *files])
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in _SETTING.items()]
    calibrate = methodcaller("calibrate", order="document-first", int8=False, **_SETTING)
    command = ["calibrate", "--fast-order=document-first", "--no-fast-int8", *flags]
    yield Case("Calibrate one setting on 32 queries", calibrate, command)


def _asking(folder: Path, chance: random.Random) -> Iterator[Case]:
    short = random_text(5, chance)
    lines = list(map(str, range(_LINES)))
    pages = [page_id("deck.pdf", page) for page in range(1, _PAGES + 1)]
    lists = {f"{count:,} of one line": (short, lines[:count]) for count in (1, 100, _LINES)}
    lists["100 of one line, 500-token query"] = random_text(500, chance), lines[:100]
    lists[f"a text of {_PAGES} pages"] = short, ["long"]
    lists["1 page of a PDF"] = short, pages[:1]
    lists[f"{_PAGES} pages of a PDF"] = short, pages
    for mode in ("exact", "fast"):
        for name, (query, ids) in lists.items():
            command = ["rank", query, "--mode", mode, *(f"--id={id_}" for id_ in ids)]
            yield Case(f"`{mode}`, {name}", methodcaller("rank", query, ids=ids, mode=mode), command)
        for count in (10, 100):
            search = methodcaller("search", short, candidates=count, mode=mode, top_k=10)
            yield Case(
                f"`{mode}`, search with {count}", search, ["search", short, "--mode", mode, "--candidates", count]
            )
    Image.frombytes("RGB", (640, 480), chance.randbytes(640 * 480 * 3)).save(picture := folder / "query.jpg")
    for count in (1, 100):
        command = ["rank", short, "--query-image", str(picture), *(f"--id={id_}" for id_ in lines[:count])]
        rank = methodcaller("rank", [short, picture], ids=lines[:count])
        yield Case(f"`exact`, {count} of one line, image query", rank, command)


def _milliseconds(function: Callable[[], object], times: int = 1) -> str:
    return f"{1e3 * statistics.median(clocked(function)[1] for _ in range(times)):,.0f}"


def _print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def _time_all(folder: Path, only: str, seed: int) -> None:
    placement = choose_placement(None, None)
    chance = random.Random(seed)
    model = in_own_thread(placement, partial(small_checkpoint, folder, placement))
    load = partial(Reranker, model, text_as="pixels")
    flags = "--model", model, "--text-as", "pixels", "--store", folder / "cli"
    _print_row("ms", "Python", "HTTP", "Command line")
    with load(store=folder / "api") as reranker, load(store=folder / "http") as remote:
        _print_row(
            "Warm-up / `--help`", _milliseconds(reranker.warm_up), "", _milliseconds(partial(run_command, "--help"))
        )
        with served(remote) as client:

            def time_case(case: Case, times: int) -> None:
                calls = [_milliseconds(partial(case.call, way), times) for way in (reranker, client)]
                _print_row(case.name, *calls, _milliseconds(partial(run_command, *case.command, *flags)))

            for case in _filling(_write_inputs(folder, chance)):
                time_case(case, 1)
            run_command("index", folder / "corpus.jsonl", folder / "deck.pdf", *flags)  # stores fast mode's prefixes
            for case in _asking(folder, chance):
                if only in case.name:
                    case.call(reranker)
                    case.call(client)
                    time_case(case, _TIMES)


def main(only: str = typer.Option("", help="Time only the queries whose name holds this."), seed: int = 0) -> None:
    with TemporaryDirectory(prefix="skimrank-interfaces-") as scratch:
        _time_all(Path(scratch), only, seed)


if __name__ == "__main__":
    typer.run(main)
