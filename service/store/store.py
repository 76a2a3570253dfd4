"""Opening the store."""

import fcntl
import itertools
import shutil
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from service.settings import Settings
from service.store.database import Database
from service.store.datasets import Datasets
from service.store.errors import StorageFull, translate_disk_full
from service.store.ids import generate_id, is_id
from service.store.jobs import Jobs
from service.store.permissions import restrict_to_owner
from service.store.queue import Queue
from service.store.table_cache import TableCache

_PRIVATE_ENTRIES = ("api-key", "locks", "scratch")


class Store:
    """One replica's access to the database, with the schema brought up to date."""

    def __init__(self, settings: Settings) -> None:
        self.database = Database(settings)
        self._lock_file = _acquire_lock_file(settings.data_dir / "locks")
        self.database.migrate()
        # An earlier release, or a copy, may have left these readable by others.
        restrict_to_owner(settings.cache_dir, *(settings.data_dir / name for name in _PRIVATE_ENTRIES))
        self.scratch = settings.data_dir.absolute() / "scratch" / Path(self._lock_file.name).name
        """The directory for the temporary files of requests. Anything in it at startup was left by a crash."""
        shutil.rmtree(self.scratch, ignore_errors=True)
        replica = generate_id()
        self.datasets = Datasets(self.database, TableCache(settings.cache_dir), settings.cache_bytes)
        self.jobs = Jobs(self.database)
        self.queue = Queue(self.database, replica, settings)

        # The lock file's previous holder has exited, so its jobs can be requeued before their leases expire.
        predecessor = self._lock_file.read().decode(errors="replace")
        with suppress(StorageFull), translate_disk_full():  # Start anyway, so that data can be deleted.
            self.queue.recover(predecessor if is_id(predecessor) else None)
            self._lock_file.seek(0)
            self._lock_file.write(replica.encode())

    def close(self) -> None:
        self.database.close()
        self._lock_file.close()


def _acquire_lock_file(directory: Path) -> BinaryIO:
    """Lock and return the first free file in `directory`. It contains the id of its previous holder."""
    directory.mkdir(parents=True, exist_ok=True)
    for index in itertools.count():
        path = directory / str(index)
        path.touch()
        file = path.open("r+b", buffering=0)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
        else:
            break
    return file
