"""Which weights a store was indexed with, so that it can say when others are about to encode everything again."""

import logging
from typing import TYPE_CHECKING

from ..errors import listed, printable
from .catalogue import Catalogue
from .records import Record

if TYPE_CHECKING:
    from ..models.hub import Files
    from ..models.model import Model

_log = logging.getLogger("skimrank")

WEIGHTS = "weights"  # starts the name of each such fact
_SAMPLED_ENTRIES = 256


class IndexedWeights:
    def __init__(self, catalogue: Catalogue, model: "Model") -> None:
        self._catalogue = catalogue
        self._model = model
        self._label = " with ".join(_named(own) for own in (model.profile.files, model.profile.adapter_files) if own)
        self._is_checked = False

    def fact(self) -> dict[str, str]:
        identity = self._model.identity
        return {f"{WEIGHTS} {identity.weights} {identity.visual_tokens}": printable(self._label)}

    def check(self) -> None:
        """It warns once. The weights are hashed only if the store has something to compare them with."""
        if self._is_checked:
            return
        self._is_checked = True
        if difference := self._difference():
            advice = "If the change is meant, `skimrank store compact --drop-derived` frees what the old ones left."
            _log.warning("%s was indexed with %s. %s", self._catalogue.name, difference, advice)

    def _difference(self) -> str | None:
        recorded = [name.split()[1:] for name in self._catalogue.facts() if name.startswith(WEIGHTS)]
        towers = {tower for _, tower in recorded} | self._sampled_towers()
        if not towers:
            return None
        identity = self._model.identity
        same_tower = identity.visual_tokens in towers
        same_weights = identity.weights in {weights for weights, _ in recorded}
        if same_tower and (same_weights or not recorded):
            return None
        again = "so each document will be encoded again"
        if not recorded:
            return f"other weights than {self._label!r}, or in another precision, {again}"
        if same_weights:
            return f"these weights in another precision (dtype, fp8, int8 or visual_tokens), {again}"
        if same_tower:
            again = "so its prefixes will be built again, and its readouts do not apply"
        return f"{listed(weights_labels(self._catalogue))}, and {self._label!r} has other weights, {again}"

    def _sampled_towers(self) -> set[str]:
        """Formats 1 and 2 recorded no weights, but each key of visual tokens ends in its tower's."""
        rows = self._catalogue.query("SELECT * FROM entries ORDER BY kept DESC, used DESC LIMIT ?", _SAMPLED_ENTRIES)
        records = (Record(*row) for row in rows)
        return {record.key.rpartition("-")[2] for record in records if record.kept and record.kind != "prefix"}


def weights_labels(catalogue: Catalogue) -> list[str]:
    return sorted({label for name, label in catalogue.facts().items() if name.startswith(WEIGHTS)})


def _named(files: "Files") -> str:
    return f"{files.name} at {files.commit[:10]}" if files.commit else files.name
