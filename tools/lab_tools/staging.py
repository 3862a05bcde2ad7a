"""Lays out the workspace, and takes in files that the host sends."""

import os
from contextlib import suppress

from lab_tools import layout


def lay_out() -> None:
    """Make the read-only folders that no mount supplied. As root's, in a sticky folder, the agent cannot move them."""
    if not os.path.isdir(layout.WORKSPACE):
        os.mkdir(layout.WORKSPACE)
    if os.geteuid() == 0:
        os.chmod(layout.WORKSPACE, 0o1777)
    os.makedirs(layout.DOCUMENTS, exist_ok=True)
    os.makedirs(layout.SKILLS, exist_ok=True)
    # The user's skill is there already, and stands in for any of ours that has its name.
    _copy_tree(layout.IMAGE_SKILLS, layout.SKILLS, set(os.listdir(layout.SKILLS)))


def _copy_tree(source: str, target: str, but: set[str]) -> None:
    # Importing shutil would take longer than the copy.
    for folder, folders, names in os.walk(source):
        if folder == source:
            folders[:], names = set(folders) - but, list(set(names) - but)
        copy = target + folder.removeprefix(source)
        os.makedirs(copy, exist_ok=True)
        for name in names:
            with open(f"{folder}/{name}", "rb") as original, open(f"{copy}/{name}", "wb") as file:
                file.write(original.read())
                os.fchmod(file.fileno(), os.fstat(original.fileno()).st_mode & 0o755)


def append_files(pieces: list[tuple[str, int]], body: bytes) -> None:
    """Add the next `size` bytes of `body` to each path. A large file comes in several requests."""
    rest = memoryview(body)
    for path, size in pieces:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "ab") as file:
            file.write(rest[:size])
            if layout.is_within(path, layout.SKILLS):
                os.fchmod(file.fileno(), 0o755)
        rest = rest[size:]


def make_placeholders(entries: list[tuple[str, str, int]]) -> None:
    """Mark the place of what the host would not send, so that collection gives it its due status."""
    for path, kind, size in entries:
        with suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if kind == "file":
                with open(path, "xb") as file:
                    file.truncate(size)
            elif kind == "folder":
                os.mkdir(path)
            elif kind == "symbolic link":
                os.symlink("/nonexistent", path)
            else:
                os.mkfifo(path)


def restore_access(*folders: str) -> None:
    """Undo a `chmod` by which the agent locked itself, and the server, out of a folder."""
    for folder in folders:
        if not os.access(folder, os.R_OK | os.W_OK | os.X_OK, effective_ids=True) and not os.path.islink(folder):
            with suppress(OSError):
                os.chmod(folder, 0o755)
