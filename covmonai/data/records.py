"""Equal-shaped arrays in one nameless file."""

import tempfile
import weakref
from collections.abc import Sequence

import numpy as np

from covmonai.data.cache import cache_folder
from covmonai.errors import CovmonaiError


class RecordFile:
    """Arrays of one shape and type, appended once and then read by index.

    They are read rather than memory-mapped: the system's page cache makes that as fast, and mapped pages would count
    as the process's memory. The file has no name, so it is gone with the process, however that ends.
    """

    def __init__(self, like: np.ndarray) -> None:
        self.shape, self.dtype, self.record_bytes = like.shape, like.dtype, like.nbytes
        self.count = 0
        self._file = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115 (lives as long as this object)
        weakref.finalize(self, self._file.close)

    def extend(self, records: np.ndarray) -> None:
        """Append the arrays along the first axis."""
        if records.shape[1:] != self.shape:
            raise CovmonaiError(f"preprocessing gave slices of shape {records.shape[1:]} after {self.shape}.")
        self._file.seek(self.count * self.record_bytes)
        try:
            self._file.write(np.ascontiguousarray(records, self.dtype).data)
            self._file.flush()
        except OSError as error:
            raise OSError(
                f"The slices do not fit in {cache_folder()} ({error.strerror}). Make room, or set COVMONAI_CACHE."
            ) from error
        self.count += len(records)

    def read(self, indices: Sequence[int]) -> np.ndarray:
        """The records at these indices, stacked."""
        records = np.empty((len(indices), *self.shape), self.dtype)
        for place, index in enumerate(indices):
            self._file.seek(index * self.record_bytes)
            self._file.readinto(records[place : place + 1].data)
        return records
