import io
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageDraw, TiffImagePlugin
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

from files import encoded, noise
from pages import QWEN, SMOL, keeps_its_plain_key, pages, planned, same, sheets_of
from skimrank import Limits, SkimrankError


def invoice(mode, background, ink):
    image = Image.new(mode, (128, 64), background)
    drawing = ImageDraw.Draw(image)
    drawing.fontmode = "1"
    drawing.text((4, 4), "Invoice 42", ink)
    return image


def test_transparency_shows_white():
    palette = invoice("P", 0, 1)
    palette.putpalette([0] * 6)
    forms = [
        encoded(invoice("RGBA", (0, 0, 0, 0), (0, 0, 0, 255))),
        encoded(invoice("LA", (0, 0), (0, 255))),
        encoded(palette, transparency=0),
        invoice("RGBA", (0, 0, 0, 0), (0, 0, 0, 255)),
    ]
    for form in forms:
        assert same(pages(form), pages(invoice("RGB", "white", "black")))


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
def test_the_orientation_tag_is_followed(kind):
    upright, exif = noise(128, 64), Image.Exif()
    exif[0x0112] = 6
    assert same(pages(encoded(upright.rotate(90, expand=True), kind, exif=exif, lossless=True)), pages(upright))


def test_sixteen_bit_grey_is_scaled_not_clipped():
    grey = np.arange(64 * 64).reshape(64, 64) % 256
    assert same(
        pages(encoded(Image.fromarray((grey * 257).astype(np.uint16)))), pages(Image.fromarray(grey.astype(np.uint8)))
    )


def test_cmyk_and_profiles():
    assert (pages(encoded(Image.new("CMYK", (64, 64), (0, 255, 255, 0)), "TIFF"))[0] == (255, 0, 0)).all()
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"tXYZ").replace(b"bXYZ", b"rXYZ").replace(b"tXYZ", b"bXYZ")
    red = Image.new("RGB", (64, 64), "red")
    assert pages(encoded(red, icc_profile=swapped))[0][0, 0].argmax() == 2
    assert same(pages(encoded(red, icc_profile=b"damaged")), pages(red))


def test_a_tiff_has_pages_and_an_animation_does_not():
    first, second = noise(64, 64), noise(96, 64, 1)
    tiff = encoded(first, "TIFF", save_all=True, append_images=[second])
    assert [section.page for section in planned(tiff)[1].sections] == [1, 2]
    assert same(pages(tiff), pages([first, second]))
    assert len(pages(encoded(first, "GIF", save_all=True, append_images=[noise(64, 64, 2)]))) == 1


@given(st.integers(30, 6000), st.integers(30, 6000))
def test_sizes_follow_the_official_processor(width, height):
    assert QWEN.fit_image(width, height)[::-1] == smart_resize(height, width, 32, 4096, 1_310_720)


@given(st.integers(1, 10**6), st.integers(1, 10**6), st.sampled_from([QWEN, SMOL]))
def test_any_size_stays_within_the_budget(width, height, page):
    for size in (page.fit_image(width, height), page.fit_page(width, height)):
        assert 0 < np.prod(page.canvas(size)) <= page.max_pixels


@pytest.mark.parametrize("family", ["qwen", "smol"])
def test_tiny_and_thin_images_get_finite_scores(load, request, family):
    scores = load(request.getfixturevalue(family)).score("what?", [noise(1, 1), noise(305, 30), noise(20, 6000)])
    assert np.isfinite(scores).all()
    assert len(set(scores)) == 3


@pytest.mark.parametrize("kept", [0, 20, 2000])
def test_a_corrupt_jpeg_is_never_scored(load, tmp_path, kept):
    (path := tmp_path / "photo.JPG").write_bytes(encoded(noise(200, 200), "JPEG")[:kept])
    with pytest.raises(SkimrankError, match=r"photo\.JPG"):
        load().score("what?", ["fine", path])


def test_an_oversized_image_is_refused_from_its_header(load):
    header = encoded(Image.new("1", (3000, 3000)))[:100]
    with pytest.raises(SkimrankError, match="document 0: 9,000,000 pixels is over the limit of 1,000"):
        load(limits=Limits(pixels=1000)).score("what?", [header])


@pytest.mark.parametrize(
    ("size", "want"), [((2118, 16), (2112, 32)), ((16, 2118), (32, 2112)), ((300, 5), (288, 32)), ((9, 9), (64, 64))]
)
def test_tiny_sides_follow_qwen_vl_utils(size, want):
    assert QWEN.fit_image(*size) == want


@pytest.mark.parametrize("ink", [(255, 255, 255, 255), (255, 255, 255, 200), (250, 240, 90, 255)])
def test_light_lettering_on_transparency_is_shown_over_black(ink):
    logo = invoice("RGBA", (255, 255, 255, 0), ink)
    want = Image.alpha_composite(Image.new("RGBA", logo.size, "black"), logo).convert("RGB")
    for form in (logo, encoded(logo), encoded(logo, "WEBP", lossless=True), encoded(logo, "TIFF")):
        assert np.abs(pages(form)[0].astype(int) - want).max() <= 1
    assert not keeps_its_plain_key(encoded(logo))


def test_white_and_black_lettering_together_are_both_seen():
    logo = invoice("RGBA", (0, 0, 0, 0), "white")
    logo.paste(invoice("RGBA", (0, 0, 0, 0), "black").crop((0, 0, 128, 32)), (0, 32))
    assert set(np.unique(pages(encoded(logo))[0])) == {0, 128, 255}


def test_a_white_card_with_clear_corners_stays_over_white():
    card = Image.new("RGBA", (256, 128))
    ImageDraw.Draw(card).rounded_rectangle((8, 8, 248, 120), 16, "white")
    card.paste(invoice("RGBA", "white", "black"), (32, 32))
    for image in (card, Image.new("RGBA", (64, 64)), Image.new("RGBA", (64, 64), "white")):
        assert pages(encoded(image))[0][0, 0].min() == 255
        assert keeps_its_plain_key(encoded(image))


@pytest.mark.parametrize("kind", ["TIFF", "PNG", "JPEG", "BMP"])
def test_pixels_that_are_not_square_are_stretched(kind):
    fax = encoded(noise(204, 98), kind, dpi=(204, 98))
    assert pages(fax)[0].shape == (192, 192, 3)
    assert same(pages(Image.open(io.BytesIO(fax))), pages(fax))
    for dpi in [(204, 196), (300, 300), (300, 1), (1, 1)]:
        assert pages(encoded(noise(204, 98), kind, dpi=dpi))[0].shape == (96, 192, 3)


@pytest.mark.parametrize("kind", ["TIFF", "JPEG"])
def test_the_stretch_turns_with_the_image(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    fax = encoded(noise(256, 64), kind, dpi=(200, 100), exif=exif)
    assert pages(fax)[0].shape == (256, 128, 3)
    assert same(pages(Image.open(io.BytesIO(fax))), pages(fax))


def test_deep_grey_whose_zero_is_white():
    tiff = encoded(Image.fromarray(np.zeros((64, 64), np.uint16)), "TIFF", tiffinfo={262: 0})
    assert pages(tiff)[0].min() == pages(Image.open(io.BytesIO(tiff)))[0].min() == 255
    assert not keeps_its_plain_key(tiff)


def tiff_of(*frames):
    """Each frame is an image and its options."""
    data = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(data) as writer:
        for image, options in frames:
            image.save(writer, "TIFF", **options)
            writer.newFrame()
    return data.getvalue()


def test_a_tiffs_thumbnail_is_no_page_and_each_page_has_its_own_tags():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"tXYZ").replace(b"bXYZ", b"rXYZ").replace(b"tXYZ", b"bXYZ")
    red = Image.new("RGB", (64, 64), "red")
    tiff = tiff_of((red, {"icc_profile": swapped, "dpi": (2, 1)}), (noise(8, 8), {"tiffinfo": {254: 1}}), (red, {}))
    assert [section.page for section in planned(tiff)[1].sections] == [1, 2]
    assert [(len(page), page[0, 0].argmax()) for page in pages(tiff)] == [(128, 2), (64, 0)]
    assert sheets_of(tiff)[1].fonts


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize("position", [0, 2])
def test_an_open_tiff_gives_all_its_pages_and_stays_on_its_frame(tmp_path, compression, position):
    frames = [noise(64, 64, seed) for seed in range(3)]
    tiff = tiff_of(*((frame, {"compression": compression}) for frame in frames))
    (path := tmp_path / "fax.tif").write_bytes(tiff)
    for file in (path, io.BytesIO(tiff)):
        with Image.open(file) as image:
            image.seek(position)
            assert same(pages(image), pages(tiff))
            assert planned(image)[0].key == planned(tiff)[0].key
            assert image.tell() == position
            assert same(pages(image.copy()), pages(frames[position]))
            image.seek(1)
            assert image.tobytes() == frames[1].tobytes()
    with Image.open(path) as closed:
        closed.load()
    assert same(pages(closed), pages(tiff))


def test_a_change_to_an_open_tiffs_frame_is_kept():
    first, second = noise(64, 64), noise(64, 64, 1)
    image = Image.open(io.BytesIO(tiff_of((first, {}), (second, {"dpi": (2, 1)}))))
    image.paste("white", (0, 0, 64, 64))
    assert same(pages(image), pages([Image.new("RGB", (64, 64), "white"), second.resize((64, 128))]))


JPEG_OPTIONS = [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"quality": 100, "subsampling": 0}]


@given(st.integers(0, 99), st.sampled_from(JPEG_OPTIONS), st.sampled_from(["RGB", "L", "CMYK"]), st.integers(1, 2))
def test_a_jpeg_that_lacks_only_its_end_marker_is_read(seed, options, mode, lost):
    jpeg = encoded(noise(70 + seed, 64, seed).convert(mode), "JPEG", **options)
    assert same(pages(jpeg[:-lost]), pages(jpeg))
    assert same(pages(Image.open(io.BytesIO(jpeg[:-lost]))), pages(jpeg))


@pytest.mark.parametrize("options", JPEG_OPTIONS)
def test_a_jpeg_that_lacks_more_is_refused(options):
    jpeg = encoded(noise(64, 64), "JPEG", **options)
    at_markers = [end for end in range(len(jpeg) - 8) if jpeg[end] == 0xFF and jpeg[end + 1]]
    for end in [*at_markers, *range(3, len(jpeg) - 8, 97), len(jpeg) - 8]:
        with pytest.raises(SkimrankError):
            pages(jpeg[:end])


def test_a_heic_photo_is_read_upright(tmp_path):
    heif = pytest.importorskip("pillow_heif")
    upright = invoice("RGB", "white", "black")
    exif = Image.Exif()
    exif[0x0112] = 6
    path = tmp_path / "IMG_0001.HEIC"
    heif.from_pillow(upright.rotate(90, expand=True)).save(path, quality=-1, exif=exif.tobytes())
    assert np.abs(pages(path)[0].astype(int) - upright).mean() < 1
    with pytest.raises(SkimrankError, match="unreadable image"):
        pages(path.read_bytes()[:-40])


def test_without_its_decoder_a_heic_photo_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    (path := tmp_path / "IMG_0001.HEIC").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic\xff")
    with pytest.raises(SkimrankError, match=r"HEIC photo .*\[heic\]"):
        pages(path)
