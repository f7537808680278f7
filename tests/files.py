"""Small documents made on the spot, and the optional folder of real data."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

DATA = Path(os.environ.get("SKIMRANK_TEST_DATA", Path(__file__).parents[2] / "shared"))
HELVETICA = "/Resources << /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >>"


def real_data(name):
    if not (DATA / name).exists():
        pytest.skip(f"needs {name} under SKIMRANK_TEST_DATA")
    return DATA / name


def noise(width, height, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8))


def encoded(image, kind="PNG", **options):
    data = io.BytesIO()
    image.save(data, kind, **options)
    return data.getvalue()


def pdf(pages, size=(300, 200), font="Helvetica", rotate=0, encrypted=False):
    """A page for each text, in a font that is not embedded."""
    kids = " ".join(f"{4 + 2 * index} 0 R" for index in range(len(pages)))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>",
        f"<< /Type /Font /Subtype /Type1 /BaseFont /{font} >>",
    ]
    for index, text in enumerate(pages):
        lines = " ".join(f"({line}) Tj T*" for line in text.split("\n"))
        content = f"BT /F 14 Tf 18 TL 20 {size[1] - 34} Td {lines} ET"
        objects.append(
            f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 {size[0]} {size[1]}] /Rotate {rotate} "
            f"/Resources << /Font << /F 3 0 R >> >> /Contents {5 + 2 * index} 0 R >>"
        )
        objects.append(stream(content))
    return pdf_of(objects, encrypted)


def stream(content, entries=""):
    return f"<< {entries} /Length {len(content)} >>\nstream\n{content}\nendstream"


def one_page_pdf(content="", size=(300, 200), annotations=(), catalogue="", objects=()):
    """`objects` are numbered from 5, and the annotations follow them. The font /F is Helvetica."""
    references = " ".join(f"{5 + len(objects) + index} 0 R" for index in range(len(annotations)))
    page = f"/MediaBox [0 0 {size[0]} {size[1]}] {HELVETICA} /Contents 4 0 R /Annots [{references}]"
    return pdf_of(
        [
            f"<< /Type /Catalog /Pages 2 0 R {catalogue} >>",
            "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
            f"<< /Type /Page /Parent 2 0 R {page} >>",
            stream(content),
            *objects,
            *annotations,
        ]
    )


def scanned_pdf(pages, side):
    """Each page is a square of noise, of about 0.6 * side * side bytes."""
    scans = [noise(side, side, seed) for seed in range(pages)]
    return encoded(scans[0], "PDF", save_all=True, append_images=scans[1:])


def pdf_of(objects, encrypted=False):
    """The first object is the catalogue."""
    body, offsets = "%PDF-1.4\n", []
    for number, content in enumerate(objects, 1):
        offsets.append(len(body))
        body += f"{number} 0 obj\n{content}\nendobj\n"
    table = "".join(f"{offset:010} 00000 n \n" for offset in offsets)
    lock = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'1' * 64}> /U <{'2' * 64}> >> /ID [<00> <00>] "
    trailer = f"<< /Size {len(objects) + 1} /Root 1 0 R {lock if encrypted else ''}>>"
    ending = (
        f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n{table}trailer\n{trailer}\nstartxref\n{len(body)}\n%%EOF\n"
    )
    return (body + ending).encode()
