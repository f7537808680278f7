"""Outcomes as readable lines and as JSON lines, written at once and fit for a public bug report."""

import json
import math
import re
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, TextIO

from .steps import Outcome, Status

_ELIDED = "/..."
_FOLDERS_OF_A_PATH = re.compile(r"(?<![\w.])/(?:[^\s/'\"]*/)+")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class Report:
    def __init__(self, file: TextIO | None, private: Iterable[Path]) -> None:
        """`private` are folders to hide even where their names hold spaces. Any other path keeps only its last name."""
        self.counts: Counter[Status] = Counter()
        self._file = file
        self._private = sorted({str(folder) for folder in private if folder.name}, key=len, reverse=True)
        self._began = time.monotonic()

    def add(self, outcome: Outcome) -> None:
        self.counts[outcome.status] += 1
        record = self._public(asdict(outcome)) | {"seconds": round(time.monotonic() - self._began, 1)}
        if self._file:
            print(json.dumps(record, allow_nan=False), file=self._file, flush=True)
        status = outcome.status.upper() if outcome.status == "failed" else outcome.status
        line = f"{record['seconds']:4.0f} s  {status:12}  {record['name']}: {record['detail']}"
        print(_CONTROL_CHARACTERS.sub(" ", line), flush=True)

    def summarise(self) -> None:
        counts: dict[str, int] = {status: count for status, count in self.counts.items() if status != "noted"}
        detail = ", ".join(f"{count} {status}" for status, count in counts.items())
        self.add(Outcome("summary", "noted", detail, counts))

    def _public(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._public(item) for name, item in value.items()}
        if isinstance(value, float) and not math.isfinite(value):
            return str(value)  # JSON has no such numbers
        if isinstance(value, str):
            for folder in self._private:
                value = value.replace(folder, _ELIDED)
            return _FOLDERS_OF_A_PATH.sub(".../", value)
        return value
