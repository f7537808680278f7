"""Looking a store over, and tidying it. None of this needs a model."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..base.streams import progress_bar
from .database import DiskFullError
from .disk import Disk, visual_tokens_fact
from .formats import PACKS, pack_path, remove_entry_file
from .packs import repack
from .store import Store, require_store
from .weights import WEIGHTS, weights_labels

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
    keeps_visual_tokens: bool
    indexed_with: list[str]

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
        self._disk = Disk(self._folder, self._catalogue, None, None)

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
        sizes = catalogue.file_bytes(), entries, indexed, inline, prefixes
        keeps = self._disk.keeps_visual_tokens()
        return Summary(version, catalogue.count(), *sizes, readouts, keeps, weights_labels(catalogue))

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
            for (key,) in catalogue.paged("SELECT key FROM entries WHERE key > ? ORDER BY key"):
                bar.update()
                # Its row is read only now, since dropping another of its pack moves it.
                if not (records := self._disk.records([key])):
                    continue
                (record,) = records
                findings.entries += 1
                if not self._disk.is_intact(record):
                    findings.dropped += 1
                    if not catalogue.read_only:
                        with catalogue.transaction() as connection:
                            self._disk.remove(connection, [record])
        return findings

    def compact(self, drop_derived: bool = False, drop_visual_tokens: bool = False) -> None:
        """Removes what belongs to no indexed document, or with `drop_derived` all that can be built again.

        After `drop_visual_tokens`, the store keeps none until it is told to.
        """
        orphaned = "1" if drop_derived else "source NOT IN (SELECT source FROM documents)"
        unwanted = f"({orphaned} OR kind = 'visual')" if drop_visual_tokens else orphaned

        def delete_rows(overwrite: bool) -> None:
            with self._catalogue.transaction(overwrite=overwrite) as connection:
                packs = connection.execute(f"SELECT DISTINCT pack FROM entries WHERE pack AND {unwanted}").fetchall()
                connection.execute(f"DELETE FROM entries WHERE {unwanted}")
                connection.execute(f"DELETE FROM layouts WHERE {orphaned}")
                repack(self._folder, connection, [pack for (pack,) in packs])
                if drop_derived:
                    connection.execute("DELETE FROM facts WHERE name LIKE ?", (f"{WEIGHTS} %",))
            if drop_visual_tokens:
                self._catalogue.put_facts(visual_tokens_fact(keep=False))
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
            with self._catalogue.transaction():
                files = {path.stem: path.parent.name for path in shard.glob("*/*")}
                listed = {record.key for record in self._disk.records(list(files))}
                for key in files.keys() - listed:
                    remove_entry_file(self._folder, files[key], key)
        for shard in self._folder.glob(f"{PACKS}/*"):
            with self._catalogue.transaction():
                numbers = [int(path.stem) for path in shard.iterdir() if path.stem.isdecimal()]
                rows = self._catalogue.lookup("SELECT DISTINCT pack FROM entries WHERE pack IN", numbers)
                for path in set(shard.iterdir()) - {pack_path(self._folder, pack) for (pack,) in rows}:
                    path.unlink()
