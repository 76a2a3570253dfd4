"""Connections and transactions. Every difference between SQLite and PostgreSQL is handled here."""

import fcntl
import os
import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from service.settings import DATABASE_FILE, Settings, SetupError
from service.store.errors import StorageFull, StoreUnavailable
from service.store.ids import generate_id
from service.store.permissions import restrict_to_owner
from service.store.space_reserve import SpaceReserve

_MIGRATIONS = Path(__file__).parents[2] / "migrations"
_CHANNEL = "foldwise"
_MIGRATION_LOCK = 0x666F6C64
_BUSY_TIMEOUT_SECONDS = 60
_PAGE_BYTES = 2**14
_MAX_WAL_BYTES = 128 * 2**20
_SQLITE_PRAGMAS = (
    "foreign_keys = ON",
    "synchronous = FULL",
    "fullfsync = ON",  # On macOS, a plain fsync leaves the data in the drive's cache.
    "secure_delete = FAST",
    f"journal_size_limit = {32 * 2**20}",
    f"wal_autocheckpoint = {_MAX_WAL_BYTES // _PAGE_BYTES}",  # A backstop: see `checkpoint`.
)
_SQLITE_FULL = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")
_POSTGRES_FULL = "53100"
_POSTGRES_READ_ONLY = "25006"
_POSTGRES_TIMED_OUT = ("25P03", "25P04")  # Idle in a transaction, or in one for too long.


class Database:
    def __init__(self, settings: Settings) -> None:
        self._url = _get_database_url(settings)
        self.is_sqlite = self._url.get_backend_name() == "sqlite"
        self._engine = (
            _create_sqlite_engine(self._url) if self.is_sqlite else _create_postgres_engine(self._url)
        )
        self._path = Path(self._url.database or "")
        self._reserve = SpaceReserve(self._path) if self.is_sqlite else None
        self._sender_id = generate_id()
        self.now: sa.ColumnElement[float] = sa.literal_column(
            "((julianday('now') - 2440587.5) * 86400)"
            if self.is_sqlite
            else "CAST(extract(epoch FROM clock_timestamp()) AS double precision)",
            sa.Double(),
        )
        """The database's clock, so that leases hold between replicas whose own clocks differ."""

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with self._translate_errors(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self, sync: bool = True, use_reserve: bool = False) -> Iterator[sa.Connection]:
        """Yield a transaction that is durable on exit. Without `sync`, SQLite may defer the fsync.

        `use_reserve` is for small writes that must succeed on a full disk, such as a job's failure.
        """
        with (
            self._lock_for_writing(use_reserve),
            self._translate_errors(),
            self._engine.connect() as connection,
        ):
            if self.is_sqlite and connection.info.get("sync", True) != sync:
                connection.exec_driver_sql(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
                connection.info["sync"] = sync
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN")
            yield connection
            connection.commit()

    @contextmanager
    def _lock_for_writing(self, use_reserve: bool = False) -> Iterator[None]:
        """Serialize every SQLite write and checkpoint, across threads and processes.

        Before 3.51.3, a checkpoint during a write can lose commits (the WAL-reset bug). Queueing here is
        also much faster than SQLite's own sleeping and retrying.
        """
        with (
            _lock_directory(self._path.parent) if self.is_sqlite else nullcontext(),
            self._reserve.release() if self._reserve and use_reserve else nullcontext(),
        ):
            yield

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.TimeoutError as error:
            raise StoreUnavailable from error
        except sa.exc.DBAPIError as error:
            code = getattr(error.orig, "sqlite_errorname", None) or getattr(error.orig, "sqlstate", None)
            if code in (*_SQLITE_FULL, _POSTGRES_FULL):
                raise StorageFull from error
            if code == _POSTGRES_READ_ONLY:
                self._engine.dispose()  # After a failover, only new connections can reach the new primary.
            is_disconnected = isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError)
            if is_disconnected or code in (_POSTGRES_READ_ONLY, *_POSTGRES_TIMED_OUT):
                raise StoreUnavailable from error
            raise

    def migrate(self) -> None:
        from alembic import command, config, util

        alembic_config = config.Config()
        alembic_config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        try:
            if self.is_sqlite:
                self._prepare_file()
            with self.write(use_reserve=True) as connection:
                if not self.is_sqlite:
                    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
                alembic_config.attributes["connection"] = connection
                command.upgrade(alembic_config, "head")
        except util.CommandError as error:
            raise SetupError(f"The database is from a later Foldwise; upgrade this one. ({error})") from None
        except StorageFull:
            raise SetupError(
                f"The database {self._url.set(query={})} cannot be opened: its disk is full, or a quota or "
                "file size limit is reached. Free some space, and start again."
            ) from None
        except (StoreUnavailable, sa.exc.DatabaseError, OSError) as error:
            cause = getattr(error.__cause__, "orig", error.__cause__ or error)
            raise SetupError(f"The database {self._url.set(query={})} cannot be opened: {cause}") from None

    def _prepare_file(self) -> None:
        # SQLite gives new WAL and shared-memory files the database's mode, but does not change existing ones.
        restrict_to_owner(*(Path(f"{self._path}{suffix}") for suffix in ("", "-wal", "-shm", "-reserve")))
        with self._lock_for_writing(use_reserve=True), self.read() as connection:
            if not connection.exec_driver_sql("PRAGMA page_count").scalar():
                connection.exec_driver_sql(f"PRAGMA page_size = {_PAGE_BYTES}")
                connection.exec_driver_sql("PRAGMA auto_vacuum = FULL")
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")

    def estimate_local_bytes(self, size: int) -> int:
        """Return the local disk space needed to store `size` bytes. SQLite writes to its WAL, then to its file."""
        return size + min(size, _MAX_WAL_BYTES) if self.is_sqlite else 0

    def checkpoint(self) -> None:
        """Checkpoint SQLite's WAL, so that no request's commit has to."""
        if self._reserve:
            with suppress(StorageFull), self._lock_for_writing(), self.read() as connection:
                self._reserve.allocate()  # In case it was used, and space has been freed since.
                connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").all()

    def release_space(self) -> None:
        """Return freed pages to the file system. PostgreSQL's autovacuum reuses them instead."""
        if self.is_sqlite:
            with suppress(StorageFull), self._lock_for_writing(use_reserve=True), self.read() as connection:
                # A backup may be reading, and writers must not queue behind it.
                connection.exec_driver_sql("PRAGMA busy_timeout = 100")
                try:
                    connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()
                finally:
                    connection.exec_driver_sql(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_SECONDS * 1000}")

    def notify_job_change(self, connection: sa.Connection, job_id: str) -> None:
        """Notify the other replicas, on commit, that `job_id` has changed."""
        if not self.is_sqlite:
            connection.execute(sa.select(sa.func.pg_notify(_CHANNEL, f"{self._sender_id} {job_id}")))

    async def listen_for_job_changes(self) -> AsyncIterator[str]:
        """Yield the ids of jobs that other replicas change. PostgreSQL only."""
        import psycopg

        _, arguments = self._engine.dialect.create_connect_args(self._url)
        arguments = {**arguments, **_build_postgres_arguments(self._url), "context": None}
        try:
            async with await psycopg.AsyncConnection.connect(**arguments) as connection:
                await connection.execute(f"LISTEN {_CHANNEL}")
                async for notification in connection.notifies():
                    sender, _, job_id = notification.payload.partition(" ")
                    if sender != self._sender_id:
                        yield job_id
        except psycopg.OperationalError as error:
            raise StoreUnavailable from error

    def copy_to(self, destination: Path) -> None:
        """Write a consistent snapshot of a SQLite store, which may be in use, to `destination`."""
        if not self.is_sqlite:
            raise SetupError("This store is in PostgreSQL. Back it up with pg_dump.")
        source = self._path
        if not source.is_file():
            raise SetupError(f"There is no store at {source}. Give the server's --data-dir.")
        temporary_path = destination.with_name(f".{destination.name}.{generate_id()}")
        try:
            destination.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.touch(mode=0o600)
            with (
                closing(sqlite3.connect(source)) as source_connection,
                closing(sqlite3.connect(temporary_path)) as destination_connection,
            ):
                source_connection.backup(destination_connection)
            os.replace(temporary_path, destination)
        except (OSError, sqlite3.Error) as error:
            with suppress(OSError):
                temporary_path.unlink()
            raise SetupError(f"The backup to {destination} failed: {error}") from None

    def close(self) -> None:
        self._engine.dispose()


def _get_database_url(settings: Settings) -> sa.URL:
    if settings.database_url is None:
        return sa.URL.create("sqlite", database=str(settings.data_dir.absolute() / DATABASE_FILE))
    with suppress(sa.exc.ArgumentError, ValueError):
        parsed = sa.make_url(settings.database_url)
        if parsed.get_backend_name() in ("postgres", "postgresql"):
            return parsed.set(drivername="postgresql+psycopg")
        if parsed.get_backend_name() == "sqlite" and parsed.database not in (None, "", ":memory:"):
            return parsed
    raise SetupError("FOLDWISE_DATABASE_URL must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE.")


def _create_sqlite_engine(url: sa.URL) -> sa.Engine:
    arguments = {"timeout": _BUSY_TIMEOUT_SECONDS, "isolation_level": None}
    engine = sa.create_engine(
        url, connect_args=arguments, pool_size=16, max_overflow=-1, pool_use_lifo=True, hide_parameters=True
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        for pragma in _SQLITE_PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _build_postgres_arguments(url: sa.URL) -> dict[str, Any]:
    # The last two stop a frozen or partitioned replica from holding row locks, or a thread, indefinitely.
    options = " ".join(url.normalized_query.get("options", ()))
    return {
        "autocommit": True,
        "connect_timeout": 5,
        "tcp_user_timeout": 30_000,
        "options": f"-c idle_in_transaction_session_timeout=30s {options}",
    }


def _create_postgres_engine(url: sa.URL) -> sa.Engine:
    arguments = _build_postgres_arguments(url)
    try:
        return sa.create_engine(
            url, connect_args=arguments, pool_size=8, max_overflow=8, pool_pre_ping=True, hide_parameters=True
        )
    except ImportError:
        raise SetupError("PostgreSQL needs its driver: pip install 'foldwise[postgres]'.") from None


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Lock `directory`. Locking the database file would release SQLite's own locks on it when closed."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
