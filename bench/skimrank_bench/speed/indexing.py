"""Documents a second into the store, against transformers' image processor and vision tower."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from tempfile import TemporaryDirectory
from typing import Any

from PIL import Image

from skimrank_engine.documents.plan import draw_sheets, plan_document
from skimrank_engine.documents.source import Document, Limits, read_source
from skimrank_engine.errors import SkimrankError
from skimrank_engine.models.patches import Pixels, cut_patches
from skimrank_engine.streams import batches

from .cached_transformers import load_whole_model
from .job import Job
from .padded import best_batch_size
from .rows import Row
from .timing import Stopwatch, clocked, peak_memory

# A CPU takes seconds for one document.
_GPU_DOCUMENTS, _CPU_DOCUMENTS = 100, 2
_GPU_ROUNDS = 3


def time_our_indexing(job: Job, row: Row) -> None:
    """The wall clock covers drawing, encoding and writing to disk. The forward time is the tower's alone."""
    documents, spec, rounds = _sample(job), job.profile.description.vision, _rounds(job)
    sheets = [cut_patches(image, spec, job.profile.page.tile) for image in _images(job, documents)]
    with (
        TemporaryDirectory(dir=job.plan.work_dir) as store,
        peak_memory(job.placement) as peak,
        job.open(store=store) as reranker,
    ):
        engine, seconds = reranker.engine, []
        for _ in range(rounds + 1):
            seconds.append(clocked(partial(reranker.index, documents))[1])
            reranker.delete(list(documents))
        groups = list(batches(sheets, lambda sheet: len(sheet.patches) * spec.merge**2, engine.batch_tokens))
        forward = engine.scheduler.call(partial(_encode, job, engine.model.tower, groups * rounds))
        row.peak_bytes = peak()
    row.tokens = sum(len(sheet.patches) for sheet in sheets) / len(documents)
    row.wall_pps, row.forward_pps = (rounds * len(documents) / time for time in (sum(seconds[1:]), forward))


def time_transformers_indexing(job: Job, row: Row) -> None:
    """It is handed pages that are already drawn, and its visual tokens stay on the device."""
    documents, page, rounds = _sample(job), job.profile.page, _rounds(job)
    images = [tile for image in _images(job, documents) for tile in _tiles(image, page.tile)]
    with peak_memory(job.placement) as peak:
        model, processor = load_whole_model(job), _processor(job)
        model.get_decoder().layers = model.get_decoder().layers[:0]  # only the tower runs
        model.to(job.placement.device)

        def encode(images: Sequence[Image.Image], size: int, watch: Stopwatch) -> None:
            for first in range(0, len(images), size):
                inputs = processor(images[first : first + size], return_tensors="pt", device=job.placement.device)
                inputs = inputs.to(job.placement.device)
                with watch:
                    model.get_image_features(**inputs)
            watch.seconds()  # waits for the device

        tried = images if job.placement.on_gpu else images[:2]
        row.batch_size = size = best_batch_size(job, len(tried), partial(encode, tried))
        watch = Stopwatch(job.placement)
        wall = sum(clocked(partial(encode, images, size, watch))[1] for _ in range(rounds))
        row.peak_bytes = peak()
    row.tokens = sum(image.width * image.height for image in images) / page.cell**2 / len(documents)
    row.wall_pps, row.forward_pps = (rounds * len(documents) / time for time in (wall, watch.seconds()))


def _rounds(job: Job) -> int:
    return _GPU_ROUNDS if job.placement.on_gpu else 1


def _sample(job: Job) -> dict[str, Document]:
    return dict(islice(job.workload.documents.items(), _GPU_DOCUMENTS if job.placement.on_gpu else _CPU_DOCUMENTS))


def _images(job: Job, documents: dict[str, Document]) -> list[Image.Image]:
    images, page = [], job.profile.page
    for id_, document in documents.items():
        source = read_source(document, id_, Limits())
        sections = plan_document(source, page, job.profile.text_as, Limits()).sections
        images += draw_sheets(source, [sheet for section in sections for sheet in section.sheets], page)
    if not images or job.profile.cuts:
        raise SkimrankError("this row needs documents that go in as pixels, with no max_length")
    return images


def _tiles(image: Image.Image, side: int | None) -> list[Image.Image]:
    if not side:
        return [image]
    corners = [(x, y) for y in range(0, image.height, side) for x in range(0, image.width, side)]
    return [image.crop((x, y, x + side, y + side)) for x, y in corners]


def _processor(job: Job) -> Any:
    from transformers import AutoImageProcessor

    spec, tile = job.profile.description.vision, job.profile.page.tile
    options: dict[str, Any] = {"patch_size": spec.patch, "merge_size": spec.merge}
    if tile:
        options = {"do_image_splitting": False, "max_image_size": {"longest_edge": tile}}
    return AutoImageProcessor.from_pretrained(job.profile.files.folder, do_resize=False, **options)


def _encode(job: Job, tower: Callable[[Sequence[Pixels]], object], groups: Sequence[Sequence[Pixels]]) -> float:
    with (watch := Stopwatch(job.placement)):
        for group in groups:
            tower(group)
    return watch.seconds()
