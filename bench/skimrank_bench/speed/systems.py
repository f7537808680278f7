"""The rows that can be timed. Nothing here needs torch."""

from typing import Literal, NamedTuple, TypeAlias

from skimrank_engine.settings import Backend, Mode

from ..text_models import TEXT_MODELS

# What a row has at hand for each document when a query comes.
Cache: TypeAlias = Literal["visual tokens", "keys and values"]
# `exact`'s prefixes: all in the tier; built by every query; turned off; or too many for the cache.
Prefixes: TypeAlias = Literal["warm", "cold", "off", "overflow"]
Products: TypeAlias = Literal["plain", "fp8", "int8"]


class Ours(NamedTuple):
    mode: Mode
    products: Products = "plain"
    prefixes: Prefixes = "warm"
    backend: Backend = "native"


# `fast` at the setting that calibration chooses on the workload, and at that of a readout file.
CALIBRATED = "fast-calibrated"
FROM_FILE = "fast-readout"
OURS = {
    "exact": Ours("exact"),
    "exact-cold": Ours("exact", prefixes="cold"),
    "exact-no-prefix": Ours("exact", prefixes="off"),
    "exact-overflow": Ours("exact", prefixes="overflow"),
    "fast": Ours("fast"),
    CALIBRATED: Ours("fast"),
    FROM_FILE: Ours("fast"),
    "cascade": Ours("cascade"),
    "exact-int8": Ours("exact", "int8"),
    "exact-int8-no-prefix": Ours("exact", "int8", "off"),
    "fast-int8": Ours("fast", "int8"),
    "exact-fp8": Ours("exact", "fp8"),
    "fast-fp8": Ours("fast", "fp8"),
    "exact-vllm": Ours("exact", backend="vllm"),
    "fast-vllm": Ours("fast", backend="vllm"),
}
OUR_INDEXING = ("indexing", "indexing-int8")
PEER_INDEXING = "transformers-indexing"
INDEXING = (*OUR_INDEXING, PEER_INDEXING)
OPENVINO = ("openvino", "openvino-int8", "openvino-int8-static")
# They run the same model as skimrank, on the same pairs.
PEERS = ("transformers", "transformers-compile", "transformers-kv", *OPENVINO, "stock-vllm")
ROWS = (*OURS, *PEERS, *OUR_INDEXING, *TEXT_MODELS)

_NAMES = {ours: name for name, ours in reversed(OURS.items())}


def named(ours: Ours) -> str | None:
    return _NAMES.get(ours)


def in_own_dtype(system: str) -> str | None:
    """The row that differs from this one only in having no 8-bit products."""
    products = products_of(system)
    return None if products == "plain" else system.replace(f"-{products}", "")


def products_of(system: str) -> Products:
    """A cross encoder's name says nothing of them."""
    words = system.split("-") if system in ROWS else ()
    return "int8" if "int8" in words else "fp8" if "fp8" in words else "plain"


def systems_of(row: str, has_prefixes: bool) -> list[str]:
    """What is timed when a row is asked for. With no prefixes, the ways of using them are all one."""
    if row in OUR_INDEXING:
        return [row, PEER_INDEXING]
    if row in OURS and OURS[row].prefixes != "warm" and not has_prefixes:
        return [_NAMES[OURS[row]._replace(prefixes="warm")]]
    return [row]
