"""The store, on SQLite and on PostgreSQL."""

import asyncio
import pickle
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.table import Column, Table
from service.settings import Settings, SetupError
from service.store import schema
from service.store.database import Database
from service.store.errors import Conflict, DuplicateKey, NotFound, QueueFull, StoreUnavailable
from service.store.ids import generate_id
from service.store.jobs import JobRecord
from service.store.store import Store
from service.store.table_file import map_table, write_table

SMALL_TABLE = Table.of({"x": [1.5, None, 3], "label": ["a", "b\0", None], "flag": [True, False, True]})


@pytest.fixture(params=["sqlite", "postgresql"])
def open_store(request, tmp_path):
    url = request.getfixturevalue("postgres").create_database() if request.param == "postgresql" else None
    stores = []

    def open_replica(**options):
        stores.append(Store(Settings(data_dir=tmp_path, database_url=url, **options)))
        return stores[-1]

    yield open_replica
    for store in stores:
        store.close()


def add_dataset(store, table=SMALL_TABLE):
    store.datasets.add(dataset_id := generate_id(), '{"name":"test"}', table)
    return dataset_id


def add_job(store, dataset_id, **fields):
    defaults = {"kind": "fit", "spec": "{}", "is_small": True, "memory_bytes": 2**40, "timeout_seconds": None}
    job = JobRecord(id=generate_id(), dataset_id=dataset_id, created_at=time.time(), **defaults | fields)
    store.queue.add(job)
    return job


def count_rows(store, table):
    with store.database.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table))


def execute_statement(store, statement):
    with store.database.write() as connection:
        connection.execute(statement)


def assert_tables_equal(table, expected):
    assert table.n_rows == expected.n_rows
    for column, expected_column in zip(table.columns, expected.columns, strict=True):
        assert vars(column) | {"values": 0, "levels": 0} == vars(expected_column) | {"values": 0, "levels": 0}
        assert [(type(level), level) for level in column.levels] == [
            (type(x), x) for x in expected_column.levels
        ]
        np.testing.assert_array_equal(column.values, expected_column.values, strict=True)


def test_migrations_build_declared_schema(open_store):
    with open_store().database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_store_from_later_release_is_rejected(open_store):
    execute_statement(open_store(), sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SetupError, match="later Foldwise"):
        open_store()


def test_multi_chunk_table_survives_missing_or_corrupt_cache(open_store):
    table = Table.of({name: np.random.default_rng(0).normal(size=400_000) for name in "abc"})
    store = open_store()
    dataset_id = add_dataset(store, table)
    assert count_rows(store, schema.dataset_chunks) == 3
    shutil.rmtree(store.datasets.cache.directory)
    assert_tables_equal(open_store().datasets.load_table(dataset_id), table)
    path = store.datasets.cache.get_path(dataset_id)
    path.write_bytes(path.read_bytes()[:-64])
    assert_tables_equal(open_store().datasets.load_table(dataset_id), table)

    store.datasets.delete(dataset_id, cascade=False)
    store.datasets.purge(dataset_id)
    assert count_rows(store, schema.dataset_chunks) == count_rows(store, schema.datasets) == 0


def test_sweep_removes_abandoned_uploads_and_trims_cache(open_store):
    store = open_store(cache_bytes=1)
    abandoned, uploading, older, newer = (add_dataset(store) for _ in range(4))
    for dataset_id, until in (abandoned, time.time() - 5), (uploading, time.time() + 100):
        execute_statement(
            store,
            schema.datasets.update().where(schema.datasets.c.id == dataset_id).values(hidden_until=until),
        )
        with pytest.raises(NotFound):
            store.datasets.get_document(dataset_id)
    store.datasets.sweep()
    assert count_rows(store, schema.datasets) == 3
    assert store.datasets.cache.list_dataset_ids() == {newer}
    assert_tables_equal(store.datasets.load_table(older), SMALL_TABLE)


def test_deleting_dataset_in_use_requires_cascade(open_store):
    store = open_store()
    dataset_id = add_dataset(store)
    ended, queued = add_job(store, dataset_id), add_job(store, dataset_id)
    store.queue.succeed(store.queue.claim(ended), "{}", "{}", {"splits": b"x"})
    with pytest.raises(Conflict, match="2 jobs"):
        store.datasets.delete(dataset_id, cascade=False)
    assert store.datasets.delete(dataset_id, cascade=True) == [queued.id]
    assert count_rows(store, schema.jobs) == count_rows(store, schema.artifact_chunks) == 0
    with pytest.raises(NotFound):
        add_job(store, dataset_id)


def test_concurrent_replicas_claim_each_job_once(open_store):
    stores = [open_store() for _ in range(3)]
    dataset_id = add_dataset(stores[0])
    added = [add_job(stores[0], dataset_id).id for _ in range(30)]

    def drain(store):
        claims = (store.queue.claim(job) for job in iter(store.queue.find_oldest, None))
        return [job.id for job in claims if job]

    with ThreadPoolExecutor(3) as threads:
        assert sorted(id for claimed in threads.map(drain, stores) for id in claimed) == sorted(added)


def test_only_the_latest_attempt_can_end_a_job(open_store):
    slow, other = open_store(), open_store()
    stale = slow.queue.claim(add_job(slow, add_dataset(slow)))
    assert other.queue.recover() == []
    assert slow.queue.renew([replace(stale, done=3, total=9)]) == []
    assert other.jobs.get_states([stale.id]) == {stale.id: ("running", 3, 9)}

    execute_statement(slow, schema.jobs.update().values(leased_until=time.time() - 1))
    [requeued] = other.queue.recover()
    latest = other.queue.claim(requeued)
    assert slow.queue.renew([stale]) == [stale.id]
    assert slow.queue.succeed(stale, '"stale"', "{}", {"splits": b"stale"}) is None

    artifacts = {"model/a\0": bytes(range(256)) * 20_000, "empty": b""}
    ended = other.queue.succeed(latest, '"latest"', "{}", artifacts)
    assert other.queue.fail(latest, "internal", "too late") is None
    assert slow.jobs.get(stale.id) == ended
    assert (ended.result, ended.attempts) == ('"latest"', 2)
    assert {name: b"".join(slow.jobs.read_artifact(ended, name)) for name in ended.artifacts} == artifacts


def test_a_cancelled_job_stays_cancelled(open_store):
    store = open_store()
    running = store.queue.claim(add_job(store, add_dataset(store)))
    assert store.jobs.cancel(running.id)
    assert not store.jobs.cancel(running.id)
    assert store.queue.succeed(running, "{}", "{}", {}) is store.queue.release(running) is None
    assert store.jobs.get(running.id).status == "cancelled"


def test_restart_requeues_job_until_max_interruptions(open_store):
    store = open_store()
    job = add_job(store, add_dataset(store))
    for expected in "queued", "failed":
        store.queue.claim(store.jobs.get(job.id))
        store.close()
        store = open_store(max_interruptions=2)
        assert store.jobs.get(job.id).status == expected
    assert "max_interruptions" in store.jobs.get(job.id).error


def test_the_queue_is_bounded_and_keys_are_unique(open_store):
    store = open_store(max_queued_jobs=2)
    dataset_id = add_dataset(store)
    large = add_job(store, dataset_id, is_small=False, idempotency_key="key")
    with pytest.raises(DuplicateKey):
        add_job(store, dataset_id, idempotency_key="key")
    small = add_job(store, dataset_id)
    with pytest.raises(QueueFull):
        add_job(store, dataset_id)
    assert (store.queue.find_oldest(), store.queue.find_oldest(short_only=True)) == (large, small)


def test_checkpoint_waits_for_concurrent_write(tmp_path):
    writer, other = (Database(Settings(data_dir=tmp_path)) for _ in range(2))
    writer.migrate()
    with ThreadPoolExecutor(1) as thread:
        with writer.write() as connection:
            assert connection.exec_driver_sql("PRAGMA fullfsync").scalar() == 1
            checkpoint = thread.submit(other.checkpoint)
            with pytest.raises(TimeoutError):
                checkpoint.result(0.3)
        checkpoint.result(30)


def test_listener_accepts_url_with_password_and_options(postgres, tmp_path):
    url = sa.make_url(postgres.create_database()).set(password="two words+")
    url = url.update_query_dict({"options": "-c work_mem=8MB"}).render_as_string(hide_password=False)
    listener, sender = (Database(Settings(data_dir=tmp_path, database_url=url)) for _ in range(2))

    async def receive_notification():
        notification = asyncio.ensure_future(anext(listener.listen_for_job_changes()))
        while not notification.done():
            with sender.write() as connection:
                sender.notify_job_change(connection, "job")
            await asyncio.sleep(0.05)
        return notification.result()

    assert asyncio.run(asyncio.wait_for(receive_notification(), 30)) == "job"
    listener.close(), sender.close()


@pytest.mark.parametrize(
    "setting", ["default_transaction_read_only = on", "idle_in_transaction_session_timeout = 20"]
)
def test_a_read_only_or_timed_out_session_is_unavailable_and_then_replaced(postgres, tmp_path, setting):
    store = Store(Settings(data_dir=tmp_path, database_url=postgres.create_database()))
    with store.database.read() as connection:
        connection.exec_driver_sql(f"SET {setting}")
    with pytest.raises(StoreUnavailable), store.database.write() as connection:
        time.sleep(0.3)
        connection.execute(schema.jobs.delete())
    assert store.datasets.get_document(add_dataset(store)) == '{"name":"test"}'
    store.close()


@st.composite
def generate_tables(draw):
    n_rows = draw(st.integers(1, 20))
    value_strategies = st.sampled_from([st.floats(allow_infinity=False), st.text(max_size=5), st.booleans()])
    names = draw(st.lists(st.text(max_size=8), min_size=1, max_size=5, unique=True))
    columns = (
        draw(st.lists(draw(value_strategies) | st.none(), min_size=n_rows, max_size=n_rows)) for _ in names
    )
    return Table.of(dict(zip(names, columns, strict=True)))


def round_trip_table(table, directory):
    with (directory / "table").open("wb") as file:
        write_table(table, file)
    return map_table(directory / "table")


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(generate_tables())
def test_table_file_round_trip(tmp_path_factory, table):
    assert_tables_equal(round_trip_table(table, tmp_path_factory.mktemp("table")), table)


def test_column_with_lazy_levels_is_picklable(tmp_path):
    table = Table([Column.from_codes("id", np.arange(20_000), [f"{n:05}" for n in range(20_000)])], 20_000)
    assert_tables_equal(pickle.loads(pickle.dumps(round_trip_table(table, tmp_path))), table)
