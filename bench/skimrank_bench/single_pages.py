"""What it costs to rank single pages of long PDFs, against the same pages as documents of their own.

python -m skimrank_bench.single_pages FOLDER prints a table, and keeps its stores in FOLDER for the next run. The
model is tiny unless --model names another, so that the model's own time hides as little as it can.
"""

import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import torch
import typer

from skimrank import Reranker
from skimrank_engine.api.values import Id
from skimrank_engine.base.devices import Placement

from .random_model import random_text
from .speed.checkpoints import random_checkpoint

_LISTS = 8  # each has another page of every file
_ROUNDS = 3


def pdf_of(texts: Sequence[str]) -> bytes:
    """With no table of offsets, which PDFium rebuilds. Its own writer takes seconds for a long file."""
    kids = " ".join(f"{3 + 2 * leaf} 0 R" for leaf in range(len(texts)))
    font = "/Resources <</Font <</F <</Type /Font /Subtype /Type1 /BaseFont /Helvetica>>>>>>"
    objects = ["<</Type /Catalog /Pages 2 0 R>>", f"<</Type /Pages /Kids [{kids}] /Count {len(texts)}>>"]
    for text in texts:
        objects.append(f"<</Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] {font} /Contents {len(objects) + 2} 0 R>>")
        content = f"BT /F 24 Tf 40 700 Td ({text}) Tj ET"
        objects.append(f"<</Length {len(content)}>>\nstream\n{content}\nendstream")
    body = "".join(f"{number} 0 obj\n{own}\nendobj\n" for number, own in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer <</Root 1 0 R>>\n%%EOF\n".encode()


def _text(file: int, page: int) -> str:
    return f"{file} {page} {random_text(6, random.Random(f'{file} {page}'))}"


def _fill(load: Callable[..., Reranker], lists: list[list[tuple[int, int]]], pages: int) -> None:
    """Pages past `max_length` are not encoded. Those that are ranked are encoded then, before any is timed."""
    with load(max_length=256) as reranker:
        stored = set(reranker.ids())
        for file, _ in lists[0]:
            if str(file) not in stored:
                reranker.index({str(file): pdf_of([_text(file, page) for page in range(1, pages + 1)])})
        wanted = {f"{file}-{page}": _text(file, page) for own in lists for file, page in own}
        reranker.index({id_: pdf_of([text]) for id_, text in wanted.items() if id_ not in stored})


def _timings(
    reranker: Reranker, lists: Sequence[Sequence[Id]], clock: Callable[[], float]
) -> Iterator[tuple[str, float]]:
    reranker.warm_up()
    reranker.rank("warm", ["a text"])
    for number, ids in enumerate(lists):
        for case in ("other pages, from disk" if number else "first use of each file", "pages in memory"):
            started = clock()
            reranker.rank(f"{case} {number}", ids=ids)
            yield case, clock() - started


def main(
    folder: Path,
    model: str | None = None,
    files: int = 100,
    pages: int = 1000,
    max_pixels: int = 262_144,
    cpu_time: bool = False,
) -> None:
    model = model or str(random_checkpoint("tiny", folder, Placement(torch.device("cpu"), torch.float32)))
    store = folder / f"store-{files}-{pages}"
    load = partial(Reranker, model, store=store, order="document-first", max_pixels=max_pixels, progress=False)
    chosen = [random.Random(file).sample(range(1, pages + 1), _LISTS) for file in range(files)]
    lists = [[(file, chosen[file][number]) for file in range(files)] for number in range(_LISTS)]
    _fill(load, lists, pages)
    kinds: dict[str, Sequence[Sequence[Id]]] = {
        "documents": [[f"{file}-{page}" for file, page in own] for own in lists],
        "pages": [[(str(file), page) for file, page in own] for own in lists],
    }
    seconds = defaultdict(list)
    for turn in range(1 + _ROUNDS):
        for kind, own in kinds.items():
            with load() as reranker:
                timings = list(_timings(reranker, own, time.process_time if cpu_time else time.perf_counter))
            for case, value in timings if turn else ():  # the first round fills the store
                seconds[case, kind].append(value)
    print(f"| ms a query | {files} one-page documents | {files} pages of {pages:,}-page PDFs | ratio |")
    for case in dict.fromkeys(case for case, _ in seconds):
        alone, within = (1e3 * statistics.median(seconds[case, kind]) for kind in kinds)
        print(f"| {case} | {alone:,.1f} | {within:,.1f} | {within / alone:.2f} |")


if __name__ == "__main__":
    typer.run(main)
