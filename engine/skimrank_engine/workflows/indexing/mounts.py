"""The disks that are mounted inside a source. Unmounted, one looks like a folder whose files were all deleted."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

_FACT = "mount"


def mount_facts(files: Iterable[bytes]) -> dict[str, str]:
    """For a store to remember which of the folders above these files are mount points."""
    folders: set[Path] = set()
    for parent in {os.path.dirname(file) for file in files}:  # noqa: PTH120 - quicker than a Path for each file
        folder = Path(os.fsdecode(parent))
        folders.update([folder, *folder.parents])
    return {f"{_FACT} {os.fsencode(folder).hex()}": "yes" for folder in folders if os.path.ismount(folder)}


def unmounted(facts: Mapping[str, str], source: Path) -> list[Path]:
    """The remembered mount points inside `source` that are none now."""
    named = (name.partition(" ") for name in facts)
    mounts = (Path(os.fsdecode(bytes.fromhex(path))) for kind, _, path in named if kind == _FACT)
    return [mount for mount in mounts if mount.is_relative_to(source.resolve()) and not os.path.ismount(mount)]
