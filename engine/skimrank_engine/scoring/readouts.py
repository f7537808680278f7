"""Finding the readout for this model and instruction, in the store or in a file that the user named."""

import math
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ..errors import SkimrankError, blame
from ..models.identity import readout_key
from ..models.model import Model
from ..store.catalogue import Catalogue
from .readout import FastSetting, Readout


class Readouts:
    def __init__(self, model: Model, catalogue: Catalogue, path: str | Path | None) -> None:
        self._model = model
        self._catalogue = catalogue
        self._path = path
        self._key = lru_cache(8)(lambda instruction: readout_key(model.identity.readout(instruction)))
        self._named: Readout | None = None
        self._found: dict[str, tuple[int, Readout]] = {}  # with its revision
        if path is not None:
            with blame(path, OSError):
                self._named = Readout.from_bytes(Path(path).read_bytes(), str(path))
            self._named.check_fitted_on(model.identity.readout_model, str(path))

    def fitted_on(self, instruction: str | None) -> dict[str, str]:
        return self._model.identity.readout(instruction)

    def find(self, instruction: str | None) -> Readout | None:
        if self._named:
            return self._named if self._named.fitted_on == self.fitted_on(instruction) else None
        # Looked up every time, since another process may calibrate. An empty store spares hashing the weights.
        if not (revisions := self._catalogue.readout_revisions()):
            return None
        key = self._key(instruction)
        if key not in revisions:
            return None
        if self._found.get(key, (None,))[0] != revisions[key]:
            self._found[key] = revisions[key], self._stored(key)
        return self._found[key][1]

    def require(self, instruction: str | None) -> Readout:
        if readout := self.find(instruction):
            return readout
        if self._named:
            self._named.check_fitted_on(self.fitted_on(instruction), str(self._path))
        elif revisions := self._catalogue.readout_revisions():
            latest = self._stored(max(revisions, key=revisions.__getitem__))
            latest.check_fitted_on(self.fitted_on(instruction), f"the readout in {self._catalogue.name}")
        raise SkimrankError("fast and cascade modes need a readout: run `skimrank calibrate`, or `Reranker.calibrate`")

    def saved_fusion_weight(self, instruction: str | None) -> float | None:
        """The one in use, or else that of the store's readout which a named file hides."""
        if self._named and self.find(instruction) and self._named.fusion_weight is not None:
            return self._named.fusion_weight
        with suppress(SkimrankError):  # there is none, or it is damaged and about to be replaced
            return self._stored(self._key(instruction)).fusion_weight
        return None

    def save(self, readout: Readout) -> None:
        self._catalogue.put_readout(readout_key(readout.fitted_on), readout.to_bytes())
        self._named = None

    def use(self, readout: Readout) -> None:
        """In this process only, in place of the store's."""
        self._named = readout

    def margin(self) -> Readout:
        """The model's own margin at full depth over whole prefixes. It differs from `exact` only by int8 rounding."""
        model = self._model
        weights = model.margin_weights()
        setting = FastSetting("document-first", model.description.decoder.layers, 1.0)
        return Readout(setting, weights, 0.0, 0.0, self.fitted_on(None), math.nan, math.nan)

    def _stored(self, key: str) -> Readout:
        return Readout.from_bytes(self._catalogue.readout(key) or b"", f"the readout in {self._catalogue.name}")
