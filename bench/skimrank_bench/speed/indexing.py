"""Documents a second into the store, against transformers' image processor and vision tower."""

from collections.abc import Callable, Sequence
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

from PIL import Image

from skimrank_engine.base.streams import batches
from skimrank_engine.documents.geometry import PageFormat
from skimrank_engine.documents.plan import draw_sheets, plan_document
from skimrank_engine.documents.source import Document, Limits, read_source
from skimrank_engine.errors import SkimrankError
from skimrank_engine.models.patches import Pixels, cut_patches
from skimrank_engine.settings import TextAs

from .cached_transformers import load_whole_model
from .job import Job
from .ours import product_settings
from .padded import best_batch_size
from .rows import Row
from .systems import Products
from .timing import Stopwatch, clocked, peak_memory

# The peer's batch size is searched for on a tenth of the images, and on at least this many.
_LEAST_TRIED_ON_GPU = 32
_TRIED_ON_CPU = 2


def time_our_indexing(job: Job, row: Row) -> None:
    """The wall clock covers drawing, encoding and writing to disk. The forward time is the tower's alone."""
    documents = job.documents_to_index
    images = _images(job, documents)
    products: Products = "int8" if row.system.endswith("int8") else "plain"
    spec = job.profile.description.tower
    sheets = [cut_patches(image, spec, job.profile.page.tile) for image in images]
    with (
        TemporaryDirectory(dir=job.plan.work_dir) as store,
        peak_memory(job.placement) as peak,
        job.open(store=store, **product_settings(job, products)) as reranker,
    ):
        engine = reranker.engine
        reranker.index(documents)  # compiles the kernels and starts the renderers
        reranker.delete(list(documents))
        _, wall = clocked(partial(reranker.index, documents))
        groups = list(batches(sheets, lambda sheet: len(sheet.patches) * spec.merge**2, engine.batch_tokens))
        forward = engine.scheduler.call(partial(_encode, job, engine.model.tower, groups))
        row.peak_bytes = peak()
    row.tokens = sum(len(sheet.patches) for sheet in sheets) / len(documents)
    row.set_indexing(len(documents), wall, forward)


def time_transformers_indexing(job: Job, row: Row) -> None:
    """It is handed pages that are already drawn, and its visual tokens stay on the device."""
    documents = job.documents_to_index
    page = job.profile.page
    images = [tile for image in _images(job, documents) for tile in tiles(image, page.tile)]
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

        tried = images[: max(len(images) // 10, _LEAST_TRIED_ON_GPU) if job.placement.on_gpu else _TRIED_ON_CPU]
        row.batch_size = size = best_batch_size(job, row.system, len(tried), partial(encode, tried))
        if job.placement.on_gpu:  # like skimrank, it has met every size of image before the clock starts
            encode(images, size, Stopwatch(job.placement))
        watch = Stopwatch(job.placement)
        _, wall = clocked(partial(encode, images, size, watch))
        row.peak_bytes = peak()
    row.tokens = sum(image.width * image.height for image in images) / page.cell**2 / len(documents)
    row.set_indexing(len(documents), wall, watch.seconds())


def drawn(document: Document, name: str, page: PageFormat, text_as: TextAs) -> list[Image.Image]:
    source = read_source(document, name, Limits())
    sections = plan_document(source, page, text_as, Limits()).sections
    return draw_sheets(source, [sheet for section in sections for sheet in section.sheets], page)


def _images(job: Job, documents: dict[str, Document]) -> list[Image.Image]:
    profile = job.profile
    images = [
        image for id_, document in documents.items() for image in drawn(document, id_, profile.page, profile.text_as)
    ]
    if not images or job.profile.cuts:
        raise SkimrankError("this row needs documents that go in as pixels, with no max_length")
    return images


def tiles(image: Image.Image, side: int | None) -> list[Image.Image]:
    if not side:
        return [image]
    corners = [(x, y) for y in range(0, image.height, side) for x in range(0, image.width, side)]
    return [image.crop((x, y, x + side, y + side)) for x, y in corners]


def _processor(job: Job) -> Any:
    from transformers import AutoImageProcessor

    spec, tile = job.profile.description.tower, job.profile.page.tile
    options: dict[str, Any] = {"patch_size": spec.patch, "merge_size": spec.merge}
    if tile:
        options = {"do_image_splitting": False, "max_image_size": {"longest_edge": tile}}
    return AutoImageProcessor.from_pretrained(job.profile.files.folder, do_resize=False, **options)


def _encode(job: Job, tower: Callable[[Sequence[Pixels]], object], groups: Sequence[Sequence[Pixels]]) -> float:
    with (watch := Stopwatch(job.placement)):
        for group in groups:
            tower(group)
    return watch.seconds()
