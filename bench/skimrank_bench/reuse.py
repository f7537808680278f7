"""What `exact` gains from its prefixes and from int8, by wall clock through Python, HTTP and the command line.

python -m skimrank_bench.reuse prints the table of docs/benchmarks.md.
"""

import random
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import typer

from skimrank import Reranker

from .interfaces import run_command, served
from .random_model import random_text
from .speed.plan import SMALL_MODEL
from .speed.timing import clocked

# Words a document, and candidates a query.
_CASES = ((25, 1), (25, 100), (25, 1000), (250, 1), (250, 100))
_LONE_REPETITIONS = 15


def _time_case(model: str, store: Path, words: int, count: int) -> Iterator[tuple[str, float]]:
    chance = random.Random(words + count)
    # A lone candidate is timed on many documents in turn, so that each has a first query.
    lists = [[f"{turn}-{n}" for n in range(count)] for turn in range(_LONE_REPETITIONS if count == 1 else 1)]
    documents = {id_: random_text(words, chance) for ids in lists for id_ in ids}

    def seconds(rank: Callable[..., object], turns: int | None = None) -> float:
        timed = [clocked(partial(rank, query=random_text(4, chance), ids=ids))[1] for ids in lists[:turns]]
        return statistics.median(timed)

    def load(**settings: Any) -> Reranker:
        reranker = Reranker(model, store=store, text_as="tokens", progress=False, **settings)
        reranker.warm_up()
        return reranker

    def over_http(reranker: Reranker) -> float:
        with served(reranker) as client:
            return seconds(client.rank)

    def command(*flags: str, query: str, ids: list[str]) -> None:
        chosen = (f"--id={id_}" for id_ in ids)
        run_command("rank", query, *chosen, "--model", model, "--store", store, "--text-as", "tokens", *flags)

    with load(prefix_cache=False) as whole:
        whole.index(documents)
        yield "tokens", whole.rank(random_text(4, chance), ids=lists[0][:1])[0].tokens
        yield "Python, no prefix", seconds(whole.rank)
        yield "HTTP, no prefix", over_http(whole)
    yield "command, no prefix", seconds(partial(command, "--no-prefix-cache"), 1)
    with load() as reusing:
        yield "Python, first query", seconds(reusing.rank)
        yield "Python, seen", seconds(reusing.rank)
        yield "HTTP, seen", over_http(reusing)
        reusing.index(documents, prefixes=True)
    yield "command, stored", seconds(command, 1)
    with load(prefix_cache=False, int8=True) as rounded:
        yield "Python, int8", seconds(rounded.rank)
        yield "HTTP, int8", over_http(rounded)
    yield "command, int8", seconds(partial(command, "--no-prefix-cache", "--int8"), 1)


def main(model: str = SMALL_MODEL) -> None:
    for number, (words, count) in enumerate(_CASES):
        with TemporaryDirectory(prefix="skimrank-bench-") as store:
            figures = dict(_time_case(model, Path(store), words, count))
        tokens = figures.pop("tokens")
        if not number:
            print("| candidates | tokens a pair | ms:", " | ".join(figures), "|")
        print(f"| {count:,} | {tokens} |", " | ".join(f"{1e3 * value:,.0f}" for value in figures.values()), "|")


if __name__ == "__main__":
    typer.run(main)
