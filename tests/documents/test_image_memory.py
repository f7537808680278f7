"""What an image's decoder takes is known from its header, can be limited, and is not held for many images at once."""

import subprocess
import sys
import weakref

import pytest
from PIL import ExifTags, Image

from files import encoded, noise
from pages import QWEN, planned, sheets_of
from skimrank import Limits, SkimrankError
from skimrank_engine.documents import image_memory, images, large_images
from skimrank_engine.documents.plan import draw_sheets, plan_document

TURNED = {ExifTags.Base.Orientation: 6}
LEAN = {
    "PNG": ("RGBA", "PNG", {}),
    "baseline JPEG": ("RGB", "JPEG", {}),
    "TIFF in strips": ("RGB", "TIFF", {"compression": "tiff_lzw"}),
}
HUNGRY = {
    "WebP": ("RGBA", "WEBP", {"method": 0}),
    "lossless WebP": ("RGBA", "WEBP", {"lossless": True, "method": 0}),
    "AVIF": ("RGBA", "AVIF", {"speed": 10, "subsampling": "4:4:4"}),
    "progressive JPEG": ("RGB", "JPEG", {"progressive": True}),
    "progressive CMYK JPEG": ("CMYK", "JPEG", {"progressive": True}),
    "TIFF in one strip": ("RGB", "TIFF", {"compression": "tiff_lzw", "strip_size": 1 << 30}),
    "turned TIFF": ("RGB", "TIFF", {"compression": "tiff_lzw", "tiffinfo": TURNED}),
}


def image_file(name, side):
    mode, kind, options = (LEAN | HUNGRY)[name]
    image = Image.linear_gradient("L").resize((side, side))
    return encoded(Image.merge(mode, [image] * len(mode)), kind, **options)


@pytest.mark.parametrize("name", LEAN | HUNGRY)
def test_the_limit_counts_what_the_format_s_decoder_takes(name):
    source, want = planned(image_file(name, 512))
    limits = Limits(decoding_bytes=5 * 512 * 512)
    if name in LEAN:
        assert plan_document(source, QWEN, "pixels", limits) == want
    else:
        with pytest.raises(SkimrankError, match=r"decoding the image takes .* over the limit of 1,310,720; make it"):
            plan_document(source, QWEN, "pixels", limits)


def test_a_stored_image_is_planned_again_whatever_the_limits(load, tmp_path):
    first = load(store=tmp_path)
    first.index({"photo": encoded(noise(64, 64), "WEBP")})
    second = load(store=tmp_path, font_size=10, limits=Limits(pixels=100, decoding_bytes=100))
    assert second.score("what?", ids=["photo"]) == first.score("what?", ids=["photo"])


def test_a_tall_image_s_pixels_make_way_for_the_next(monkeypatch):
    monkeypatch.setattr(large_images, "LARGE_PIXELS", 0)
    monkeypatch.setattr(image_memory, "_NEGLIGIBLE_BYTES", 100_000)
    monkeypatch.setattr(image_memory, "_BYTES_AT_ONCE", 1_000_000)
    decoded = []
    draw = large_images.draw
    monkeypatch.setattr(large_images, "draw", lambda raw, view: decoded.append(weakref.ref(raw)) or draw(raw, view))

    def draw_first_sheet(document):
        return draw_sheets(planned(document)[0], sheets_of(document)[:1], QWEN)

    first, second = (encoded(noise(8, 60_000, seed)) for seed in range(2))
    want = draw_first_sheet(first)
    draw_first_sheet(encoded(noise(16, 16)))
    assert decoded[0]() is not None, "a thumbnail displaces nothing"
    draw_first_sheet(second)
    assert [raw() is not None for raw in decoded] == [False, False, True]
    assert draw_first_sheet(first) == want


MEASURE = """
import sys
from pathlib import Path
from skimrank_engine.documents import geometry, images

def peak():
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024

data = sys.stdin.buffer.read()
Path("/proc/self/clear_refs").write_text("5")
before = peak()
list(images.ImageFile(data).pages(lambda *_: None))
images.ImageFile(data).draw(0, geometry.View((1120, 1120)))
print(peak() - before)
"""
STRIPS_AND_RESULT = 80_000_000


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("name", [*LEAN, *HUNGRY, "JPEG with no end"])
def test_no_decoder_takes_more_than_is_counted(name):
    data = image_file("baseline JPEG", 6000)[:-2] if "no end" in name else image_file(name, 6000)
    taken = int(subprocess.run([sys.executable, "-c", MEASURE], input=data, capture_output=True, check=True).stdout)
    counted = image_memory.decoding_bytes(images.open_image(data), data)
    print(f"\n{name}: {taken / 1e6:.0f} MB taken, {counted / 1e6:.0f} MB counted")
    assert counted / 2 < taken < counted + STRIPS_AND_RESULT
