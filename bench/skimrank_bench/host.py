"""The host's share of a `fast` query and of indexing, with the device's work taken out. It needs no GPU.

python -m skimrank_bench.host prints the table of docs/benchmarks.md. Linux only.
"""

import random
import resource
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import typer

from skimrank_engine.base.devices import choose_placement
from skimrank_engine.base.streams import batches
from skimrank_engine.models.patches import Pixels, joined
from skimrank_engine.scoring.encoding import Computed
from skimrank_engine.scoring.readout import FastSetting
from skimrank_engine.settings import Settings
from skimrank_engine.store.entry import Entry

from .local import Reranker
from .random_model import random_text
from .speed.checkpoints import random_checkpoint
from .speed.plan import QUERY_TOKENS
from .speed.timing import clocked
from .speed.workloads import make_workload

CANDIDATES = 100
_GPU_BATCH_TOKENS = 16_384
_QUERIES = 200
_VECTORS, _HIDDEN = 4, 2048  # of a visual token of Qwen3-VL-2B


@dataclass
class Passages:
    """Distinct, and as long as the speed benchmark's."""

    texts: Sequence[str]
    numbers: range

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return ((str(n), f"{n} {self.texts[n % len(self.texts)][7:]}") for n in self.numbers)


def time_indexing(reranker: Reranker, texts: Sequence[str], count: int) -> tuple[float, float]:
    """This process's user and system milliseconds a passage. The entries have Qwen3-VL-2B's size."""
    encoder = reranker.engine.encoder
    arrived = torch.ones(_VECTORS * 1024 * _HIDDEN, dtype=torch.bfloat16)

    def launch(sheets: Sequence[Pixels]) -> Callable[[], Sequence[Computed]]:
        joined(sheets)
        sizes = [len(sheet.patches) * _VECTORS * _HIDDEN for sheet in sheets]
        return lambda: [Computed(True, arrived[:size].view(_VECTORS, -1, _HIDDEN)) for size in sizes]

    encoder.stage = replace(encoder.stage, launch=launch)
    reranker.index(Passages(texts, range(count, count + 128)))  # starts the render workers
    before = resource.getrusage(resource.RUSAGE_SELF)
    reranker.index(Passages(texts, range(count)))
    after = resource.getrusage(resource.RUSAGE_SELF)
    return 1e3 * (after.ru_utime - before.ru_utime) / count, 1e3 * (after.ru_stime - before.ru_stime) / count


def time_queries(reranker: Reranker, texts: Sequence[str], count: int) -> tuple[float, float]:
    """The median milliseconds of a query on documents that the process has seen before, and on ones it has not."""
    engine: Any = reranker.engine
    if reranker.count() < count:
        engine.encoder.build = lambda *_, **__: ()
        reranker.index(Passages(texts, range(count)))
    # As in a calibrated store, each query looks its readout up, and runs one more pair for its offset.
    engine.readouts.save(
        replace(engine.readouts.margin(), setting=FastSetting("document-first", 1, 0.5), blank_weight=1)
    )
    route = engine.router.fast(engine.readouts.require(None))
    engine.backend.runner(route.exit).forward = lambda packed: torch.zeros(len(packed.starts))

    # Every prefix is in memory. Only its address and its length are ever looked at.
    ids = [str(number) for number in range(count)]
    nothing = torch.zeros(1, 1, 0, 1)
    for chunk in batches(ids, lambda _: 1, 1000):
        for (window,) in route.windows(route.prompt("?"), engine.corpus.stored(chunk)):
            engine.tiers.cache([Entry(route.prefixes.key(window), window.source, nothing[:], nothing[0])])

    chance = random.Random(0)

    def query(forget: bool) -> float:
        chosen = chance.sample(ids, CANDIDATES)
        rank = partial(reranker.rank, random_text(QUERY_TOKENS - 12, chance), ids=chosen, mode="fast")
        if forget:
            engine.corpus.forget(engine.store.sources_of(chosen))
        return 1e3 * clocked(rank)[1]

    seen = statistics.median(query(forget=False) for _ in range(_QUERIES))
    unseen = statistics.median(query(forget=True) for _ in range(_QUERIES))
    assert not engine.tiers.hits["miss"]
    return seen, unseen


def main(
    stored: list[int] = typer.Option([1000, 100_000], help="Documents in a store that is queried."),  # noqa: B008
    indexed: int = typer.Option(1000, help="Passages to index. Each takes 3.7 MB of disk."),
    work_dir: Path | None = typer.Option(None, help="Keeps the stores that are queried."),  # noqa: B008
) -> None:
    with TemporaryDirectory(prefix="skimrank-bench-") as scratch:
        folder = work_dir or Path(scratch)
        model = random_checkpoint("tiny", folder, choose_placement("cpu", "float32"))
        settings = Settings(model, device="cpu", text_as="pixels", batch_tokens=_GPU_BATCH_TOKENS, progress=False)
        texts = list(map(str, make_workload("passages", settings, 100, QUERY_TOKENS, 1, 0).documents.values()))

        def load(store: Path) -> Reranker:
            return Reranker(**vars(replace(settings, store=store)))

        for count in stored:
            with load(folder / f"host-{count}") as reranker:
                seen, unseen = time_queries(reranker, texts, count)
            print(f"{CANDIDATES} ids among {count:,}: {seen:.2f} ms, or {unseen:.2f} ms at their first sight")
        if indexed:
            with load(Path(scratch, "indexed")) as reranker:
                user, system = time_indexing(reranker, texts, indexed)
            print(f"indexing, a passage: {user:.2f} ms in the process, and {system:.2f} ms in the operating system")


if __name__ == "__main__":
    typer.run(main)
