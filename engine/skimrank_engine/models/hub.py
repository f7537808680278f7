"""A model's or an adapter's files, from a folder or the Hugging Face Hub."""

import json
from pathlib import Path
from typing import Any

from ..errors import SkimrankError, blame


class Files:
    """Downloads only what is asked for, so an unsupported model is refused before its weights are fetched."""

    def __init__(self, name: str | Path) -> None:
        self.name = str(name)
        self._local = Path(name).expanduser().is_dir()
        if not self._local and (isinstance(name, Path) or self.name.startswith(("/", ".", "~"))):
            raise SkimrankError(f"{name}: no such folder")
        self.folder = Path(name).expanduser() if self._local else self._download(["*.json"], None)

    def fetch(self, names: list[str]) -> list[Path]:
        paths = [self.folder / name for name in names]
        if not self._local and not all(path.exists() for path in paths):
            self._download(names, self.folder.name)  # a snapshot's folder is named for its commit
        if missing := [path.name for path in paths if not path.is_file()]:
            raise SkimrankError(f"{self.name}: has no {', '.join(missing)}")
        return paths

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def read_json(self, name: str) -> dict[str, Any]:
        (path,) = self.fetch([name])
        with blame(path, OSError, ValueError, TypeError):
            return dict(json.loads(path.read_bytes()))

    def _download(self, patterns: list[str], revision: str | None) -> Path:
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

        # The small files are checked on every start; only weights are worth a progress bar.
        quiet = revision is None and not are_progress_bars_disabled()
        try:
            if quiet:
                disable_progress_bars()
            return Path(snapshot_download(self.name, revision=revision, allow_patterns=patterns))
        except Exception as error:  # the hub client passes on its HTTP library's errors as well as its own
            cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
            raise SkimrankError(f"{self.name}: not a folder, and cannot be downloaded: {cause}") from error
        finally:
            if quiet:
                enable_progress_bars()
