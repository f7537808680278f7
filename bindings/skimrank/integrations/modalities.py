"""Inputs by modality, as sentence-transformers and MTEB give them: `{"text": ..., "image": ...}`."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from skimrank_engine.api.files import Element
from skimrank_engine.errors import SkimrankError, blame, listed

MODALITIES = ("image", "text")  # in the order of Qwen's own script


def as_document(given: Any, name: str) -> Any:
    """Anything but a mapping is left as it is."""
    if not isinstance(given, Mapping):
        return given
    if others := [key for key, value in given.items() if key not in MODALITIES and value is not None]:
        raise SkimrankError(f"{name}: only `text` and `image` can be read; got {listed(others)}")
    text = given.get("text")
    images = given.get("image")
    if images is None:
        if text is None:
            raise SkimrankError(f"{name}: it holds neither text nor an image")
        return text
    with blame(name, SkimrankError, TypeError, ValueError):
        elements = [_image(each) for each in (images if isinstance(images, list | tuple) else [images])]
    return [*elements, text] if text else elements


def _image(given: Any) -> Element:
    if isinstance(given, np.ndarray):
        return Image.fromarray(given)
    if not isinstance(given, str):
        element: Element = given
        return element
    if given.startswith("data:"):
        return base64.b64decode(given.partition(",")[2])
    if "://" in given:
        raise SkimrankError("its image is a URL, and skimrank fetches none")
    return Path(given)
