"""A sharded store on disk: a record of the count of shards, and an ordinary store for each."""

import json
import os
import uuid
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from skimrank_engine.api.sharding import CATALOGUE, SHARDS_RECORD
from skimrank_engine.api.values import digest
from skimrank_engine.errors import SkimrankError, blame
from skimrank_engine.settings import check_range

FORMAT = 1
RECORD = SHARDS_RECORD
MOST_SHARDS = 4096


def by_shard(keys: Iterable[str], shards: int) -> dict[int, list[int]]:
    """The positions of each shard's keys. The hash is part of the format: stored documents are found by it."""
    positions = defaultdict(list)
    for position, key in enumerate(keys):
        positions[int(digest(key), 16) % shards].append(position)
    return dict(positions)


@dataclass(frozen=True)
class Folder:
    path: Path
    shards: int
    identity: str  # random, so that another folder at the same path on another node is not taken for this one

    @classmethod
    def open(cls, store: str | Path, shards: int | None) -> "Folder":
        """With `shards`, this makes the store if there is none."""
        check_range("shards", shards, 1, MOST_SHARDS)
        path = Path(store).expanduser().resolve()
        with blame(f"store {path}", OSError):
            if not (path / RECORD).exists():
                _create(path, shards)
        folder = cls._read(path)
        if shards not in (None, folder.shards):
            raise SkimrankError(
                f"store {path} has {folder.shards} shards, not {shards}; index a new one to change that"
            )
        return folder

    def shard_path(self, shard: int) -> Path:
        """Checked, since a store would start empty in its place."""
        if not (self.path / RECORD).exists() or self._read(self.path) != self:
            raise SkimrankError(
                f"store {self.path} is not on this node, or was deleted or rebuilt since it was opened; "
                "put it on a file system that all nodes share, and open it again"
            )
        if not (path := _shard_path(self.path, shard)).is_dir():
            raise SkimrankError(f"{path} is missing; restore it, or make an empty folder there and index again")
        return path

    @classmethod
    def _read(cls, path: Path) -> "Folder":
        with blame(f"{path / RECORD} cannot be read", OSError, ValueError, KeyError, TypeError):
            record = json.loads((path / RECORD).read_bytes())
            if (version := record["format"]) > FORMAT:
                raise SkimrankError(f"store {path} has format {version}, newer than this skimrank; upgrade it")
            check_range(f"{path / RECORD}: shards", record["shards"], 1, MOST_SHARDS)
            return cls(path, int(record["shards"]), str(record["identity"]))


def _shard_path(path: Path, shard: int) -> Path:
    return path / f"shard-{shard}"


def _create(path: Path, shards: int | None) -> None:
    if (path / CATALOGUE).exists():
        raise SkimrankError(f"store {path} is not sharded; index its documents into a new folder")
    if shards is None:
        raise SkimrankError(f"store {path} has no {RECORD}; to make a new store, give its count of shards")
    path.mkdir(parents=True, exist_ok=True)
    with FileLock(path / "create.lock"):
        if (path / RECORD).exists():
            return
        if any(path.glob(f"shard-*/{CATALOGUE}")):
            raise SkimrankError(f"store {path} has shards but has lost its {RECORD}; restore it")
        for shard in range(shards):
            _shard_path(path, shard).mkdir(exist_ok=True)
        with (staged := path / f"{RECORD}.partial").open("w") as file:
            json.dump({"format": FORMAT, "shards": shards, "identity": uuid.uuid4().hex}, file)
            file.flush()
            os.fsync(file.fileno())
        staged.replace(path / RECORD)
