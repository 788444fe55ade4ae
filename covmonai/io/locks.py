"""Keep other processes out of a folder. The lock goes with its process, however that ends."""

from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout


def hold_folder(folder: Path, if_taken: Exception) -> AbstractContextManager:
    """Make the folder and lock it for the block, or raise ``if_taken`` at once."""
    try:
        return FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise if_taken from None
