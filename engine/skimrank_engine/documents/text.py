"""Text as every entry point takes it."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader, TextIOWrapper
from typing import IO

from ..errors import SkimrankError

DEFAULT_ENCODING = "utf-8"

_CONTROL_CODE = re.compile(r"[\x00-\x08\x0e-\x1f]")


def well_formed(text: str) -> str:
    """PDF extractors leave surrogates. A pair becomes its character, and a lone one U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def decoded(data: bytes, encoding: str) -> str:
    """A byte-order mark overrules `encoding`. Raises LookupError for an unknown name, and UnicodeError."""
    import webencodings

    return well_formed(webencodings.decode(data, encoding, errors="surrogatepass")[0])


@contextmanager
def decoding(file: BufferedReader, encoding: str) -> Iterator[IO[str]]:
    """`decoded` as a stream, with every line end as a line feed. Surrogates are left for `well_formed`."""
    codec = codec_for(encoding, file.peek(3)[:3])
    mark = "\ufeff".encode(codec, "ignore")
    if file.peek(len(mark)).startswith(mark):
        file.read(len(mark))
    if _is_binary(file.peek(1024)[:1024].decode(codec, "replace")):
        raise SkimrankError(f"binary data, and not named as a PDF or an image; {_name_the_encoding('utf-16le')}")
    with TextIOWrapper(file, codec, errors="surrogatepass") as text:
        try:
            yield text
        except UnicodeDecodeError as error:
            # The decoder saw only the last piece that was read.
            at = f" (byte {file.tell() - len(error.object) + error.start:,})" if file.seekable() else ""
            raise SkimrankError(f"not {codec.upper()} text{at}; {_name_the_encoding('cp1252')}") from error


def codec_for(encoding: str, start: bytes = b"") -> str:
    """Python's name for the encoding of a file that starts with these bytes."""
    import webencodings

    try:
        return codecs.lookup(webencodings.decode(start, encoding)[1].codec_info.name).name
    except LookupError:
        examples = "utf-8, cp1252, latin1, utf-16le, shift_jis or gbk"
        raise SkimrankError(f"unknown encoding {encoding!r}; use a name as browsers do, such as {examples}") from None


def _is_binary(start: str) -> bool:
    """Extractors leave a stray NUL in text. UTF-16 with no mark is full of them, and other data of control codes."""
    return "\0" in start and len(_CONTROL_CODE.findall(start)) > len(start) / 4


def _name_the_encoding(likely: str) -> str:
    return f"if it is text, name its encoding, as with --encoding {likely} (in Python, encoding={likely!r})"
