"""Finds out whether a folder is on a local disk, and replaces a file in one step."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

_MOUNTS = Path("/proc/self/mounts")
_LOCAL_FILE_SYSTEMS = {
    *("bcachefs", "btrfs", "ecryptfs", "exfat", "ext2", "ext3", "ext4", "f2fs", "fuseblk", "jfs"),
    *("ntfs", "ntfs3", "overlay", "ramfs", "reiserfs", "rootfs", "tmpfs", "vfat", "xfs", "zfs"),
}
# What GetDriveType gives for a removable drive, a fixed one, and one in memory.
_LOCAL_DRIVE_TYPES = (2, 3, 6)


def is_local(file: str) -> bool:
    """In doubt, the answer is no."""
    folder = Path(os.path.realpath(file)).parent
    try:
        if sys.platform == "win32":
            import ctypes

            return ctypes.windll.kernel32.GetDriveTypeW(folder.anchor) in _LOCAL_DRIVE_TYPES
        if sys.platform == "linux":
            return _file_system_of(folder) in _LOCAL_FILE_SYSTEMS
        return _is_listed_as_local(folder)
    except (OSError, subprocess.SubprocessError):
        return False


def _file_system_of(folder: Path) -> str | None:
    # A later mount at the same place hides an earlier one.
    mounted = {}
    for line in os.fsdecode(_MOUNTS.read_bytes()).split("\n"):
        if len(fields := line.split(" ")) > 2:
            place = re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), fields[1])
            mounted[place] = fields[2]
    places = map(str, (folder, *folder.parents))
    return next((mounted[place] for place in places if place in mounted), None)


def _is_listed_as_local(folder: Path) -> bool:
    """For macOS and the BSDs. `df -l` prints a heading, and a line only for a local disk."""
    command = ["/bin/df", "-l", str(folder)]
    listed = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=2)
    return listed.returncode == 0 and len(listed.stdout.splitlines()) > 1


def replace_file(file: Path, content: bytes) -> None:
    """A reader sees the old content or the new, and never a part."""
    descriptor, draft = tempfile.mkstemp(dir=file.parent, prefix=file.name)
    try:
        with open(descriptor, "wb") as opened:
            opened.write(content)
        os.replace(draft, file)
    finally:
        Path(draft).unlink(missing_ok=True)
