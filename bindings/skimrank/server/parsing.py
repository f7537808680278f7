"""From a body's bytes to JSON values or to text."""

import codecs
import re
import sys
from collections.abc import Iterator
from email.message import Message
from typing import Any

from pydantic_core import from_json

from skimrank_engine.api.files import Limits, declared_encoding, markup_text
from skimrank_engine.api.values import TooLargeError, decoded
from skimrank_engine.errors import SkimrankError, blame

from .options import ServerOptions
from .requests import COUNTED

_MARKUP = {"text/html": ".html", "application/xhtml+xml": ".html", "text/x-rst": ".rst"}
_MARKS = codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE
# One of these comes before each key and each value, and the quotation marks tell which of them are only text.
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[{,:'))
# An escaped backslash and a whole pair are matched only so as to pass over them.
_SURROGATE = re.compile(rb"\\(?:\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u([dD][89a-fA-F][0-9a-fA-F]{2}))")


def uploaded(body: bytes, content_type: str, name: str, limits: Limits) -> str | bytes:
    """Text or a web page is known by its content type, and any other file by its content."""
    header = Message()
    header["content-type"] = content_type
    media = content_type.partition(";")[0].strip().lower()
    charset = header.get_content_charset()
    if suffix := _MARKUP.get(media):
        text = _text(body, charset or declared_encoding(body) or "utf-8", name)
        with blame(name, SkimrankError):
            return markup_text(text, suffix, limits)
    return _text(body, charset or "utf-8", name) if media.startswith("text/") else body


def _text(body: bytes, charset: str, name: str) -> str:
    try:
        return decoded(body, charset)
    except LookupError:
        raise SkimrankError(f"{name}: unknown charset {charset!r}") from None
    except UnicodeError:
        raise SkimrankError(f"{name}: not valid {charset}; name its encoding with `charset=` in Content-Type") from None


def json_of(body: bytes, options: ServerOptions, names_documents: bool) -> Any:
    """With `names_documents`, the keys of its `documents` are ids."""
    with blame("the body is not valid JSON", ValueError):
        if body.startswith(_MARKS):
            body = decoded(body, "utf-8").encode()
        keys = _count_keys(body, options.max_json_values)
        try:
            value = _parsed(body)
        except ValueError:
            if not _SURROGATE.search(body):
                raise
            value = _parsed_with_lone_surrogates(body, names_documents)
    _check_text_memory(value, len(body), options.max_text_bytes)
    if names_documents and sum(len(each) for each in _within(value) if isinstance(each, dict)) < keys:
        raise SkimrankError("an id or a field's name is given twice in one object")
    return value


def check_counts(value: dict[str, Any], limit: int) -> None:
    """Before validation, which would build a model for each."""
    if any(isinstance(many := value.get(name), list | dict) and len(many) > limit for name in COUNTED):
        raise TooLargeError("documents", limit)


def _parsed(body: bytes | bytearray) -> Any:
    """Unlike the standard parser, it bounds the nesting and refuses NaN."""
    return from_json(body, allow_inf_nan=False)


def _count_keys(body: bytes, most_values: int) -> int:
    """Refuses too many values before any is built, since `{},` takes twenty times its size in memory."""
    marks = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    if marks.count(b'"') <= 2 * most_values:
        outside_strings = re.sub(rb'"[^"]*"', b"", marks)
        if len(outside_strings) <= most_values:
            return outside_strings.count(b":")
    raise TooLargeError("JSON keys and values", most_values)


def _check_text_memory(value: Any, body_bytes: int, limit: int) -> None:
    """One emoji makes Python keep every character of its string in four bytes, and so does each copy."""
    if 4 * body_bytes > limit:
        wide = (each for each in _within(value) if isinstance(each, str) and not each.isascii())
        if sum(sys.getsizeof(text) - sys.getsizeof("😀") for text in wide) > limit:
            raise TooLargeError("bytes of text in memory", limit)


def _within(value: Any) -> Iterator[Any]:
    """The value, and every key and value inside it."""
    waiting = [value]
    while waiting:
        yield (each := waiting.pop())
        if isinstance(each, dict):
            waiting += each.values()
        if isinstance(each, dict | list):
            waiting += each


def _parsed_with_lone_surrogates(body: bytes, names_documents: bool) -> Any:
    """Each becomes U+FFFD, as in `well_formed`. Two ids could then become one, so an id may hold none."""
    ids_otherwise = _ids(_parsed(_replaced(body, b"0020")), names_documents)
    value = _parsed(_replaced(body, b"fffd"))
    if _ids(value, names_documents) != ids_otherwise:
        raise SkimrankError("an id holds a lone surrogate, which is not valid Unicode")
    return value


def _replaced(body: bytes, digits: bytes) -> bytearray:
    mended = bytearray(body)
    for match in _SURROGATE.finditer(body):
        if match[1]:
            mended[match.start(1) : match.end(1)] = digits
    return mended


def _ids(value: Any, names_documents: bool) -> list[Any]:
    if not isinstance(value, dict):
        return []
    documents = value.get("documents")
    if names_documents:
        return list(documents) if isinstance(documents, dict) else []
    stored = [each for each in _listed(documents) if isinstance(each, dict) and each.keys() <= {"id", "page"}]
    return _listed(value.get("ids")) + stored


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
