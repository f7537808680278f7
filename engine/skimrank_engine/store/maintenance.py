"""Looking a store over, and tidying it. None of this needs a model."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..base.streams import progress_bar
from .database import DiskFullError
from .disk import Disk, Record
from .formats import remove_entry_file
from .store import Store, require_store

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
    prefix_bytes: int  # the part of those two that serves fast mode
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
        require_store(folder)
        self._folder = folder.expanduser()
        self.store = Store(self._folder)
        self._catalogue = self.store.catalogue
        self._disk = Disk(self._folder, self._catalogue, None)

    def close(self) -> None:
        self._catalogue.close()

    def summary(self) -> Summary:
        catalogue = self._catalogue
        inline, indexed = self._disk.usage()
        version = catalogue.format
        ((entries,),) = catalogue.query("SELECT COUNT(*) FROM entries")
        prefixes = 0
        if version > 1:  # a read-only store keeps its format
            ((prefixes,),) = catalogue.query("SELECT COALESCE(SUM(bytes), 0) FROM entries WHERE kind = 'prefix'")
        readouts = len(catalogue.readout_revisions())
        return Summary(version, catalogue.count(), catalogue.file_bytes(), entries, indexed, inline, prefixes, readouts)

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
            for record in self._entries():
                findings.entries += 1
                if not self._disk.is_intact(record):
                    findings.dropped += 1
                    if not catalogue.read_only:
                        with catalogue.transaction() as connection:
                            self._disk.remove(connection, [(record.key, record.source)])
                bar.update()
        return findings

    def compact(self, drop_derived: bool) -> None:
        """Removes what belongs to no indexed document, or with `drop_derived` all that can be built again."""
        unwanted = "1" if drop_derived else "source NOT IN (SELECT source FROM documents)"

        def delete_rows(overwrite: bool) -> None:
            with self._catalogue.transaction(overwrite=overwrite) as connection:
                for table in ("entries", "layouts"):
                    connection.execute(f"DELETE FROM {table} WHERE {unwanted}")
            self._remove_unlisted_files()

        def remove_files(_: Disk) -> None:
            sql = f"SELECT key, source FROM entries WHERE key > ? AND {unwanted} ORDER BY key"
            for key, source in self._catalogue.paged(sql):
                remove_entry_file(self._folder, source, key)

        self._catalogue.require_writable()
        for partial in self._disk.staging.glob("*"):
            with suppress(FileNotFoundError):
                if time.time() - partial.stat().st_mtime > _ABANDONED_SECONDS:
                    partial.unlink()
        self.store.free(delete_rows, remove_files)
        with suppress(DiskFullError):  # the free pages have gone already, and this only packs the others
            self._catalogue.rewrite()
        self._catalogue.scrub()

    def _remove_unlisted_files(self) -> None:
        for shard in self._disk.root.glob("??"):
            with self._catalogue.transaction() as connection:
                files = {path.stem: path.parent.name for path in shard.glob("*/*")}
                listed = {record.key for record in self._disk.records(list(files))}
                self._disk.remove(connection, [item for item in files.items() if item[0] not in listed])

    def _entries(self) -> Iterator[Record]:
        sql = "SELECT key, source, checksum, bytes FROM entries WHERE key > ? ORDER BY key"
        return map(Record._make, self._catalogue.paged(sql))
