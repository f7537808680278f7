"""Looking a store over, and tidying it. None of this needs a model."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import StoreError
from ..streams import progress_bar
from .catalogue import CATALOGUE
from .disk import Disk
from .store import Store

# A younger partial file may belong to a writer that is still at work.
_ABANDONED_SECONDS = 600


@dataclass(frozen=True)
class Summary:
    format: int
    documents: int
    catalogue_bytes: int  # with the sources
    entries: int
    indexed_bytes: int
    inline_bytes: int
    readouts: int

    @property
    def bytes(self) -> int:
        return self.catalogue_bytes + self.indexed_bytes + self.inline_bytes


@dataclass
class Findings:
    entries: int = 0
    dropped: int = 0  # damaged or missing entries, which are built again when next needed
    problems: list[str] = field(default_factory=list)  # what only the user can mend


class Maintenance:
    def __init__(self, folder: Path) -> None:
        if not (folder / CATALOGUE).is_file():
            raise StoreError(f"{folder}: not a store; `skimrank index` makes one")
        self.store, self._folder = Store(folder), folder
        self._catalogue = self.store.catalogue
        self._disk = Disk(folder, self._catalogue, None)

    def close(self) -> None:
        self._catalogue.close()

    def summary(self) -> Summary:
        catalogue, (inline, indexed) = self._catalogue, self._disk.usage()
        (version,), (entries,) = catalogue.query("PRAGMA user_version") + catalogue.query(
            "SELECT COUNT(*) FROM entries"
        )
        size = sum(path.stat().st_size for path in self._folder.glob(f"{CATALOGUE}*"))
        return Summary(version, catalogue.count(), size, entries, indexed, inline, len(catalogue.readout_revisions()))

    def verify(self) -> Findings:
        """Reads every byte against its checksum."""
        catalogue, findings, summary = self._catalogue, Findings(), self.summary()
        findings.problems += [
            f"catalogue: {line}" for (line,) in catalogue.query("PRAGMA integrity_check") if line != "ok"
        ]
        if any(catalogue.readout(key) is None for key in catalogue.readout_revisions()):
            findings.problems.append("a readout is damaged; run `skimrank calibrate` again")
        with progress_bar("verifying", summary.documents + summary.entries, "items") as bar:
            for id_, source in catalogue.documents():
                if catalogue.source(source) is None:
                    findings.problems.append(f"{id_!r}: its stored copy is damaged; index it again")
                bar.update()
            for key, source, expected in self._entries():
                findings.entries += 1
                if not self._disk.is_intact(key, source, expected):
                    with catalogue.transaction() as connection:
                        self._disk.remove(connection, [(key, source)])
                    findings.dropped += 1
                bar.update()
        return findings

    def compact(self, drop_derived: bool) -> None:
        """Removes what belongs to no indexed document, or with `drop_derived` all that can be built again."""
        unwanted = "1" if drop_derived else "source NOT IN (SELECT source FROM documents)"
        with self._catalogue.transaction() as connection:
            for table in ("entries", "layouts"):
                connection.execute(f"DELETE FROM {table} WHERE {unwanted}")
        for shard in self._disk.root.glob("??"):
            with self._catalogue.transaction() as connection:
                files = {path.stem: path.parent.name for path in shard.glob("*/*")}
                listed = {key for key, _, _ in self._disk.records(list(files))}
                self._disk.remove(connection, [item for item in files.items() if item[0] not in listed])
        for partial in self._disk.staging.glob("*"):
            with suppress(FileNotFoundError):
                if time.time() - partial.stat().st_mtime > _ABANDONED_SECONDS:
                    partial.unlink()
        self._catalogue.query("VACUUM")
        self._catalogue.scrub()

    def _entries(self) -> Iterator[tuple[str, str, str]]:
        return self._catalogue.paged("SELECT key, source, checksum FROM entries WHERE key > ? ORDER BY key")
