"""What calibration fits, with a record of what it was fitted on."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from ..base.hashing import digest
from ..errors import SkimrankError, blame
from ..pairs.corpus import Candidate
from ..runtime.codec import Codec
from ..runtime.interface import StandIn
from ..settings import DEFAULT_PATTERN, Order, Pattern, Tail

FORMAT = 3  # 2 lacks the band, the tail, the codec and the teacher; 1 also lacks `documents`


@dataclass(frozen=True)
class FastSetting:
    """The defaults are RidgeRank's own form. The last four need the document first."""

    order: Order
    depth: int  # layers that run
    keep: float  # share of the visual tokens that stay
    pattern: Pattern = DEFAULT_PATTERN
    first: int = 0  # layers that run once a query, and not for each pair
    tail: Tail = "whole"
    components: int = 0  # of the codec; with none, prefixes are in int8
    int8: bool = False  # the products

    @property
    def uses_prefix(self) -> bool:
        return self.order == "document-first"

    @property
    def band(self) -> int:
        """The layers that run for each pair."""
        return self.depth - self.first

    def __str__(self) -> str:
        layers = f"layers {self.first} to {self.depth}" if self.first else f"{self.depth} layers"
        parts = [self.order, layers, f"{self.keep:.0%} kept"]
        parts += [f"{self.tail} tail"] if self.tail != "whole" else []
        parts += [f"{self.components} components"] if self.components else []
        parts += ["int8"] if self.int8 else []
        return ", ".join(parts)


@dataclass(frozen=True, eq=False)
class Readout:
    """logit = weights . (last state, mean state) + offset + blank_weight * (that product with no document)."""

    setting: FastSetting
    weights: Tensor  # float32 [2, hidden]
    offset: float
    blank_weight: float
    fitted_on: dict[str, str]  # from what each is called in an error message to its fingerprint
    agreement: float  # with `exact` or the teacher, on held-out queries or documents: mean correlation within a list
    error: float  # and mean absolute error of the logit
    fusion_weight: float | None = None
    documents: list[str] | None = None  # the keys of the only sources that it holds for; None if it holds for any
    stand_in: StandIn | None = None
    codec: Codec | None = None
    teacher: str | None = None  # what it was fitted to in place of `exact`, and whose scale its logits are on
    cascades: bool = True  # whether `exact` may overrule it
    window_tokens: int | None = None  # the mean of those that it was fitted on

    @property
    def instruction(self) -> str:
        return self.fitted_on["instruction"]

    def check_fitted_on(self, current: dict[str, str], name: str) -> None:
        if differing := [aspect for aspect, value in current.items() if self.fitted_on.get(aspect) != value]:
            raise SkimrankError(
                f"{name} was fitted with another {' and '.join(differing)}; run `skimrank calibrate` again"
            )

    def check_cascades(self) -> None:
        self.check_yields_to_exact("a cascade", "use fast mode")

    def check_yields_to_exact(self, cause: str, remedy: str) -> None:
        if not self.cascades:
            raise SkimrankError(
                f"the readout was fitted to {self.teacher}, and {cause} would overrule it with exact, which may be "
                f"weaker and is on another scale; {remedy}, or calibrate with allow_cascade"
            )

    def check_holds_for(self, candidates: Iterable[Candidate]) -> None:
        if self.documents is None:
            return
        for candidate in candidates:
            if candidate.outline.source not in self.documents:
                raise SkimrankError(
                    f"{candidate.name}: the readout holds only for the {len(self.documents)} documents that it was "
                    "fitted on, and this is not one of them; index it and run `skimrank calibrate` again, or use "
                    "exact mode"
                )

    def to_bytes(self) -> bytes:
        record = {field.name: getattr(self, field.name) for field in fields(self) if field.name not in _WITH_TENSORS}
        record["setting"] = asdict(self.setting)
        tensors = {"weights": self.weights}
        if self.stand_in:
            tensors["stand_in"] = self.stand_in.values
            record["span"] = self.stand_in.span
        if self.codec:
            tensors |= {field.name: getattr(self.codec, field.name) for field in fields(Codec)}
        metadata = {"format": str(FORMAT), "record": json.dumps(record), "checksum": _checksum(record, tensors)}
        return safetensors.torch.save(tensors, metadata)

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> "Readout":
        with blame(f"{name} is damaged or is not a readout", SafetensorError, KeyError, ValueError, TypeError):
            tensors = safetensors.torch.load(data)
            # safetensors reads metadata only from files. The header is JSON, after its length in eight bytes.
            metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
            if (version := int(metadata["format"])) > FORMAT:
                raise SkimrankError(f"{name} has format {version}, and this skimrank reads up to {FORMAT}; upgrade it")
            record = json.loads(metadata["record"])
            if metadata["checksum"] != _checksum(record, tensors):
                raise ValueError("its checksum does not match")
            setting = record["setting"] = FastSetting(**record["setting"])
            record["weights"] = tensors.pop("weights")
            record["stand_in"] = StandIn(tensors.pop("stand_in"), record.pop("span")) if setting.first else None
            record["codec"] = Codec(**tensors) if setting.components else None
            return cls(**record)


_WITH_TENSORS = "weights", "stand_in", "codec"


def _checksum(record: dict[str, Any], tensors: dict[str, Tensor]) -> str:
    return digest(record, *(tensors[name].view(torch.uint8).numpy().tobytes() for name in sorted(tensors)))
