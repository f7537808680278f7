"""Where a published collection keeps each of its tables, in a folder or on the Hugging Face Hub."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from skimrank_engine.datasets.tables import format_of, table_name
from skimrank_engine.errors import SkimrankError, blame, listed
from skimrank_engine.models.hub_client import answers, explained

USUAL_SPLIT = "test"
_CARD = "README.md"
# What the `datasets` library calls files that name no split, and where it saves the table that has no name.
_UNNAMED_SPLIT = "train"
_FOLDERS = {"default": "data"}


class Repository:
    """A table is found as its data set card declares it, and otherwise by its name. Only that much is downloaded."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._local = Path(name).expanduser().resolve() if Path(name).expanduser().is_dir() else None
        if not self._local and not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
            raise SkimrankError(f"{name}: no such folder")

    def table(self, names: Sequence[str], split: str | None, strict: bool = False) -> list[Path]:
        """The shards of the first of `names` that there is. Unless `strict`, a lone split serves for any other."""
        for name in names:
            if declared := self._declared.get(name):
                patterns = declared[self._chosen(name, declared, split, strict)]
                if shards := _tables_in(self._fetch(patterns), patterns):
                    return shards
            stem = _FOLDERS.get(name, name)
            folder = self._fetch([f"{stem}.*", f"{stem}/*"])
            if whole := [path for path in _tables_in(folder, ["*"]) if table_name(path) == stem.lower()]:
                return whole[:1]
            if splits := _by_split(folder / stem, "**/*"):
                return splits[self._chosen(name, splits, split, strict)]
        return []

    def judgements_beside(self, split: str | None) -> list[Path]:
        """BEIR keeps those of NAME in a second repository, NAME-qrels, as one file for each split."""
        if self._local and not Path(f"{self._local}-qrels").is_dir():
            return []
        with blame(f"{self.name}: has no qrels table", SkimrankError):
            second = Repository(f"{self._local or self.name}-qrels")
            splits = _by_split(second._fetch(["*"]), "*")
        return splits[second._chosen("qrels", splits, split, strict=True)] if splits else []

    def subsets(self) -> list[str]:
        """Those that have queries of their own."""
        names = [*self._declared, *(table_name(path) or path.name for path in self._fetch([_CARD]).iterdir())]
        return sorted({name.removesuffix("-queries") for name in names if name.endswith("-queries")})

    def _chosen(self, name: str, splits: Iterable[str], split: str | None, strict: bool) -> str:
        splits = list(splits)
        if (wanted := split or USUAL_SPLIT) in splits:
            return wanted
        if len(splits) == 1 and not (strict and split):
            return splits[0]
        raise SkimrankError(f"{self.name}: has no {name} table for the split {wanted!r}, only for {listed(splits)}")

    @cached_property
    def _declared(self) -> dict[str, dict[str, list[str]]]:
        """From a table's name and split to the patterns of its files."""
        from huggingface_hub import metadata_load

        card = self._fetch([_CARD]) / _CARD
        configs: list[dict[str, Any]] = []
        with suppress(Exception):  # most READMEs are no card, and need not be UTF-8 or start with valid YAML
            configs = (metadata_load(card) or {}).get("configs") or []
        with blame(f"{self.name}: the `configs` of its {_CARD}", KeyError, TypeError, ValueError):
            return {str(config["config_name"]): _patterns(config) for config in configs}

    @cached_property
    def _is_offline(self) -> bool:
        return not answers(self.name, "dataset")

    def _fetch(self, patterns: list[str]) -> Path:
        if self._local:
            return self._local
        from huggingface_hub import snapshot_download

        with explained(self.name):
            options: dict[str, Any] = {"allow_patterns": [_CARD, *patterns], "local_files_only": self._is_offline}
            return Path(snapshot_download(self.name, repo_type="dataset", **options))


def _patterns(config: dict[str, Any]) -> dict[str, list[str]]:
    by_split: dict[str, list[str]] = {}
    for entry in _as_list(config.get("data_files") or []):
        split, paths = (entry["split"], entry["path"]) if isinstance(entry, dict) else (_UNNAMED_SPLIT, entry)
        for path in _as_list(paths):
            pattern = PurePosixPath(config.get("data_dir") or "", path)
            if pattern.is_absolute() or ".." in pattern.parts:
                raise ValueError(f"{path!r} is outside the collection")
            # To `datasets`, a last ** means every file below. To pathlib it means folders.
            by_split.setdefault(str(split), []).append(str(pattern / "*" if pattern.name == "**" else pattern))
    return by_split


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _tables_in(folder: Path, patterns: Sequence[str]) -> list[Path]:
    with blame(folder, OSError, ValueError):
        paths = [path for pattern in patterns for path in sorted(folder.glob(pattern))]
    return [path for path in paths if format_of(path) and not path.name.startswith((".", "~$"))]


def _by_split(folder: Path, pattern: str) -> dict[str, list[Path]]:
    """A shard's name, or its folder's, starts with its split. One format is read of a split in two."""
    splits: dict[str, list[Path]] = {}
    for path in _tables_in(folder, [pattern]):
        split = re.split(r"[-.]", path.relative_to(folder).parts[0])[0]
        shards = splits.setdefault(_UNNAMED_SPLIT if split.isdigit() else split, [])
        if not shards or path.suffix == shards[0].suffix:
            shards.append(path)
    return splits
