"""Text as every entry point takes it."""


def well_formed(text: str) -> str:
    """PDF extractors leave surrogates. A pair becomes its character, and a lone one U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def decoded(data: bytes, encoding: str) -> str:
    """A byte-order mark overrules `encoding`. Raises LookupError for an unknown name, and UnicodeError."""
    import webencodings

    return webencodings.decode(data, encoding, errors="strict")[0]
