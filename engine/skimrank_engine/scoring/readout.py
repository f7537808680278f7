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
from ..settings import DEFAULT_PATTERN, Order, Pattern

FORMAT = 2  # 1 lacks `documents`


@dataclass(frozen=True)
class FastSetting:
    order: Order
    depth: int  # layers that run
    keep: float  # share of the visual tokens that stay
    pattern: Pattern = DEFAULT_PATTERN

    @property
    def uses_prefix(self) -> bool:
        return self.order == "document-first"

    def __str__(self) -> str:
        return f"{self.order}, {self.depth} layers, {self.keep:.0%} kept"


@dataclass(frozen=True, eq=False)
class Readout:
    """logit = weights . (last state, mean state) + offset + blank_weight * (that product with no document)."""

    setting: FastSetting
    weights: Tensor  # float32 [2, hidden]
    offset: float
    blank_weight: float
    fitted_on: dict[str, str]  # from what each is called in an error message to its fingerprint
    agreement: float  # with `exact`, on held-out queries or documents: mean correlation within a list
    error: float  # and mean absolute error of the logit
    fusion_weight: float | None = None
    documents: list[str] | None = None  # the keys of the only sources that it holds for; None if it holds for any

    @property
    def instruction(self) -> str:
        return self.fitted_on["instruction"]

    def check_fitted_on(self, current: dict[str, str], name: str) -> None:
        if differing := [aspect for aspect, value in current.items() if self.fitted_on.get(aspect) != value]:
            raise SkimrankError(
                f"{name} was fitted with another {' and '.join(differing)}; run `skimrank calibrate` again"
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
        record = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "weights"}
        record["setting"] = asdict(self.setting)
        metadata = {"format": str(FORMAT), "record": json.dumps(record), "checksum": _checksum(record, self.weights)}
        return safetensors.torch.save({"weights": self.weights}, metadata)

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> "Readout":
        with blame(f"{name} is damaged or is not a readout", SafetensorError, KeyError, ValueError, TypeError):
            weights = safetensors.torch.load(data)["weights"]
            # safetensors reads metadata only from files. The header is JSON, after its length in eight bytes.
            metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
            if (version := int(metadata["format"])) > FORMAT:
                raise SkimrankError(f"{name} has format {version}, and this skimrank reads up to {FORMAT}; upgrade it")
            record = json.loads(metadata["record"])
            if metadata["checksum"] != _checksum(record, weights):
                raise ValueError("its checksum does not match")
            return cls(**record | {"setting": FastSetting(**record["setting"]), "weights": weights})


def _checksum(record: dict[str, Any], weights: Tensor) -> str:
    return digest(record, weights.view(torch.uint8).numpy().tobytes())
