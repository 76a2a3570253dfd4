"""The finished tasks of a running job, in a local file, so that the job can resume after an interruption.

Each record is a header (the lengths of a key and a value, and their CRC-32), the key, and the pickled result.
Nothing is synced: a partially written record ends the file, and its task runs again.
"""

import json
import pickle
import shutil
import struct
import time
import zlib
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from engine.runtime.versions import versions

SUFFIX = ".checkpoint"

_HEADER = struct.Struct("<QQI")
_SAVE_DELAY_SECONDS = 2.0
_MAX_TIME_FRACTION = 0.03
_MAX_FREE_DISK_FRACTION = 0.1


class CheckpointFile:
    """Saves nothing in a job's first seconds, and uses at most a small fraction of its time and of the free disk."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._start_time = time.monotonic()
        self._save_seconds = 0.0
        self._file_size = 0
        self._versions_checksum = zlib.crc32(json.dumps(versions()).encode())
        self._value_spans: dict[str, dict[int, tuple[int, int]]] = defaultdict(dict)
        with suppress(OSError):
            self._index_records()

    def _index_records(self) -> None:
        """Index the valid records, and truncate the file after the last of them."""
        with self._path.open("r+b") as file:
            while len(header := file.read(_HEADER.size)) == _HEADER.size:
                key_size, value_size, checksum = _HEADER.unpack(header)
                if file.tell() + key_size + value_size > self._path.stat().st_size:
                    break
                record = file.read(key_size + value_size)
                # The checksum starts from the versions, so results from other library versions are rejected too.
                if zlib.crc32(record, self._versions_checksum) != checksum:
                    break
                batch, index = json.loads(record[:key_size])
                self._file_size = file.tell()
                self._value_spans[batch][index] = self._file_size - value_size, value_size
            file.truncate(self._file_size)

    def load(self, batch: str) -> dict[int, Any]:
        """Return the saved results of `batch`, by task index."""
        results = {}
        if spans := self._value_spans.pop(batch, None):
            with suppress(OSError), self._path.open("rb") as file:
                for index, (start, size) in spans.items():
                    file.seek(start)
                    results[index] = pickle.loads(file.read(size))
        return results

    def save(self, batch: str, index: int, result: Any) -> None:
        elapsed_seconds = time.monotonic() - self._start_time
        if elapsed_seconds < _SAVE_DELAY_SECONDS or self._save_seconds > _MAX_TIME_FRACTION * elapsed_seconds:
            return
        save_start_time = time.thread_time()
        key, value = json.dumps([batch, index]).encode(), pickle.dumps(result, pickle.HIGHEST_PROTOCOL)
        header = _HEADER.pack(
            len(key), len(value), zlib.crc32(value, zlib.crc32(key, self._versions_checksum))
        )
        with suppress(OSError):
            if (
                self._file_size + len(value)
                < _MAX_FREE_DISK_FRACTION * shutil.disk_usage(self._path.parent).free
            ):
                with self._path.open("ab") as file:
                    file.writelines([header, key, value])
                    self._file_size = file.tell()
        self._save_seconds += time.thread_time() - save_start_time
