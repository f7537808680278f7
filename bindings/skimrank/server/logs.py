"""The server's log, on standard error."""

import json
import logging
from datetime import UTC, datetime
from typing import Literal, TypeAlias

LogLevel: TypeAlias = Literal["debug", "info", "warning", "error"]
LogFormat: TypeAlias = Literal["text", "json"]

_ACCESS = "uvicorn.access"
_ACCESS_FIELDS = ("client", "method", "path", "http_version", "status")


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.name == _ACCESS:
            line.update(zip(_ACCESS_FIELDS, record.args or (), strict=False))
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def start_logging(level: LogLevel, form: LogFormat) -> None:
    """Libraries say nothing below a warning, since their debugging lines may quote a document or a key."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines() if form == "json" else logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    number = logging.getLevelNamesMapping()[level.upper()]
    logging.basicConfig(level=max(number, logging.WARNING), handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("skimrank").setLevel(number)
    logging.getLogger(_ACCESS).setLevel(logging.INFO)  # it has a flag of its own


def adopt_hub_log() -> None:
    """huggingface_hub has a handler of its own, which would write each line a second time, and not as JSON."""
    from huggingface_hub.utils import logging as hub_logging

    hub_logging.get_logger().handlers.clear()
