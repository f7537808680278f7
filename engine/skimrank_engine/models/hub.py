"""A model's or an adapter's files, from a folder or the Hugging Face Hub."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

from ..errors import SkimrankError, blame
from . import hub_client
from .hub_client import cached_snapshot, explained, within

_CARD = "README.md"
_TITLE = re.compile(r"^# .*", re.MULTILINE)
_MAIN_FILES = ("config.json", "adapter_config.json")
# Small, and fetched with each new commit so that transformers can open the folder too. A cache may lack them.
_CONFIGURATION = (
    *_MAIN_FILES,
    "added_tokens.json",
    "chat_template.json",
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
    "video_preprocessor_config.json",
)


class Files:
    """Downloads only what is asked for, so an unsupported model is refused before its weights are fetched."""

    def __init__(self, name: str | Path, revision: str | None = None) -> None:
        self.name = str(name)
        self._local = Path(name).expanduser().is_dir()
        if not self._local and (isinstance(name, Path) or self.name.startswith(("/", ".", "~"))):
            raise SkimrankError(f"{name}: no such folder")
        if self._local and revision:
            raise SkimrankError(f"{name}: it is a folder, so it has no revision {revision!r}")
        self._revision = revision
        self._is_hurried = False
        self._listing: list[str] | None = None  # the repository's files, once the hub has been asked
        # A snapshot's folder is named for its commit.
        self.folder = Path(name).expanduser() if self._local else self._snapshot()

    @property
    def commit(self) -> str | None:
        return None if self._local else self.folder.name

    def is_called(self, name: str) -> bool:
        """Whether its own name holds this. A copy in a renamed folder still has its model card's title."""
        if not self._local:
            return name in self.name.rpartition("/")[2].lower()
        folders = self.folder.absolute(), self.folder.resolve()
        # A folder in the hub's cache lies under its repository's.
        names = [own.parents[1].name if own.parent.name == "snapshots" else own.name for own in folders]
        with suppress(OSError):  # it may have no card
            names += _TITLE.findall((self.folder / _CARD).read_text("utf-8-sig", "replace"))[:1]
        return any(name in own.lower() for own in names)

    def at_hand(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def has(self, name: str) -> bool:
        """A file that is not cached may still be in the repository, so this raises where only the hub could tell."""
        if ".." in Path(name).parts or Path(name).is_absolute():  # some names come from the repository's own files
            return False
        if self._local or self.at_hand(name):
            return self.at_hand(name)
        # The hub's client keeps the same record of a file that a commit lacks.
        absent = self.folder.parents[1] / ".no_exist" / self.folder.name / name
        if absent.exists():
            return False
        if name in (self._listing or self._cached_listing() or self._ask_for_listing(name)):
            return True
        with suppress(OSError):  # a cache may be read-only
            absent.parent.mkdir(parents=True, exist_ok=True)
            absent.touch()
        return False

    @contextmanager
    def hurried(self) -> Iterator[None]:
        """For files that start-up can do without: the hub gets as little time as when the cache can stand in."""
        self._is_hurried = True
        try:
            yield
        finally:
            self._is_hurried = False

    def fetch(self, names: list[str]) -> list[Path]:
        if missing := [name for name in names if not self.has(name)]:
            raise SkimrankError(f"{self.name}: has no {', '.join(missing)}")
        if wanted := [name for name in names if not self.at_hand(name)]:
            if self._listing is None:
                self._ask_for_listing(wanted[0])  # a download has no deadline, so first the hub must show that it is up
            weights = any(name.endswith(".safetensors") for name in wanted)
            with explained(self.name, f"{wanted[0]} cannot be downloaded"), _progress_bars(weights):
                hub.snapshot_download(self.name, revision=self.folder.name, allow_patterns=wanted)
        return [self.folder / name for name in names]

    def read_json(self, name: str, kind: Callable[[Any], Any] = dict) -> Any:
        (path,) = self.fetch([name])
        with blame(path, OSError, ValueError, TypeError):
            return kind(json.loads(path.read_bytes()))

    def read_text(self, name: str) -> str:
        (path,) = self.fetch([name])
        with blame(path, OSError, ValueError):
            return path.read_text("utf-8")

    def _snapshot(self) -> Path:
        """The revision's newest commit's, or the cached one if the hub does not give that promptly."""
        cached = cached_snapshot(self.name, revision=self._revision)
        main_files = [name for name in _MAIN_FILES if cached and (cached / name).is_file()]
        if not cached or not main_files:
            with explained(self.name):
                return self._download_configuration()
        if cached.name == self._revision:  # a commit never changes
            return cached
        seconds = hub_client.SECONDS_IF_CACHED
        with suppress(Exception):
            url = hub.hf_hub_url(self.name, main_files[0], revision=self._revision)
            if within(seconds, partial(hub.get_hf_file_metadata, url, timeout=seconds)).commit_hash != cached.name:
                return self._download_configuration()
        return cached

    def _download_configuration(self) -> Path:
        seconds = hub_client.SECONDS_IF_NEEDED
        listing = within(seconds, partial(hub.list_repo_files, self.name, revision=self._revision))
        if not set(_MAIN_FILES) & set(listing):
            raise FileNotFoundError(f"it has no {' or '.join(_MAIN_FILES)}")
        first, *others = (name for name in _CONFIGURATION if name in listing)
        with _progress_bars(False):
            path = within(seconds, partial(hub.hf_hub_download, self.name, first, revision=self._revision))
            folder = Path(path).parent
            for name in others:
                within(seconds, partial(hub.hf_hub_download, self.name, name, revision=folder.name))
        self._listing = listing
        return folder

    def _cached_listing(self) -> list[str] | None:
        """Newer clients keep one with each snapshot that they download."""
        with suppress(Exception):  # older ones have neither the function nor its error
            return [file.path for file in hub.get_cached_repo_tree(self.name, revision=self.folder.name)]
        return None

    def _ask_for_listing(self, wanted: str) -> list[str]:
        call = partial(hub.list_repo_files, self.name, revision=self.folder.name)
        failure = (
            f"{wanted} is not cached, and the hub cannot be asked for it. Start once with the hub in reach, or if the "
            f"repository has no such file, name the folder {self.folder}"
        )
        with explained(self.name, failure):
            seconds = hub_client.SECONDS_IF_CACHED if self._is_hurried else hub_client.SECONDS_IF_NEEDED
            self._listing = within(seconds, call)
        return self._listing


@contextmanager
def _progress_bars(shown: bool) -> Iterator[None]:
    hides = not shown and not are_progress_bars_disabled()
    if hides:
        disable_progress_bars()
    try:
        yield
    finally:
        if hides:
            enable_progress_bars()
