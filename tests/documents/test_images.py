import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageDraw
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

from files import encoded, noise
from pages import QWEN, SMOL, pages, planned, same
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
