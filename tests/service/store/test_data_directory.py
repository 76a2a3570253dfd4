"""The data directory of a real server: its permissions, its kernel cache, and a full disk."""

import errno
import os
import shutil
import stat
import subprocess
import time
from pathlib import Path

import pytest

import engine
from service.settings import Settings, SetupError
from service.store.store import Store
from tests.support.server import HARVEST, Server, wait_until
from tests.support.workloads import build_quick_job_spec


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 16 MiB."""
    (directory := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", directory]).returncode:
        pytest.skip("Mounting a tmpfs needs root on Linux.")
    yield directory
    subprocess.run(["umount", "--lazy", directory], check=True)


def fill_disk(directory):
    with (directory / "filler").open("ab", buffering=0) as file, pytest.raises(OSError) as error:
        while True:
            file.write(bytes(4096))
    assert error.value.errno == errno.ENOSPC


def find_exposed_entries(data_directory):
    return [path.name for path in data_directory.iterdir() if path.stat().st_mode & 0o077]


def test_new_and_existing_files_are_private_in_world_readable_directory(tmp_path):
    server = Server(tmp_path)
    server.data_dir.mkdir()
    server.data_dir.chmod(0o755)
    server.start()
    try:
        job = server.run(build_quick_job_spec(server.upload(HARVEST)["id"]))
        names = {path.name for path in server.data_dir.iterdir()}
        assert names >= {"foldwise.db", "foldwise.db-wal", "foldwise.db-shm", "cache"}
        assert find_exposed_entries(server.data_dir) == []
    finally:
        server.kill()  # The WAL and shared-memory files remain.
    for path in server.data_dir.iterdir():
        path.chmod(0o755 if path.is_dir() else 0o644)
    with server:
        assert find_exposed_entries(server.data_dir) == []
        assert server.get_job(job["id"]) == job
    assert stat.S_IMODE(server.data_dir.stat().st_mode) == 0o755


def test_kernels_are_cached_in_data_directory_when_no_other_is_writable(tmp_path, monkeypatch, start_server):
    package = tmp_path / "installed/engine"
    shutil.copytree(Path(engine.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file in place of a directory is unwritable even for root.
    for init_file in package.rglob("__init__.py"):
        init_file.with_name("__pycache__").touch()
    for name in "HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR":
        monkeypatch.setenv(name, str(package / "__pycache__"))
    monkeypatch.setenv("PYTHONPATH", str(package.parent), prepend=os.pathsep)
    server = start_server()
    server.run(build_quick_job_spec(server.upload(HARVEST)["id"], kind="fit", model={"learner": "knn"}))
    assert any((server.data_dir / "cache/kernels").rglob("*.nbc"))


def test_full_disk_fails_running_job_and_allows_restart_and_delete(small_disk, start_server):
    server = start_server(data_dir=small_disk, lease_seconds=1)
    dataset_id = server.upload(HARVEST)["id"]
    finished_id = server.run(build_quick_job_spec(dataset_id))["id"]
    server.wait_for_workers()
    for worker in server.get_workers():
        worker.suspend()
    job_id = server.submit(build_quick_job_spec(dataset_id))["id"]
    wait_until(lambda: server.get_job(job_id)["status"] == "running")
    server.client.delete(f"/v1/jobs/{finished_id}")  # This truncates the WAL, so that it has no spare pages.
    fill_disk(small_disk)
    time.sleep(1.5)  # The lease expires, since it cannot be renewed.
    for worker in server.get_workers():
        worker.resume()
    job = server.get_job(job_id, wait=30)
    assert job["status"] == "failed"
    assert job["error"]["code"] == "storage_full"

    assert server.stop() == 0
    fill_disk(small_disk)
    assert server.start().get_job(job_id) == job
    assert server.client.delete(f"/v1/jobs/{job_id}").status_code == 204
    (small_disk / "filler").unlink()
    server.run(build_quick_job_spec(dataset_id))


@pytest.mark.parametrize("has_database", [False, True])
def test_opening_store_on_full_disk_without_reserve_names_the_cause(small_disk, has_database):
    settings = Settings(data_dir=small_disk)
    if has_database:
        Store(settings).close()
        (small_disk / "foldwise.db-reserve").unlink()
    fill_disk(small_disk)
    with pytest.raises(SetupError, match="its disk is full"):
        Store(settings)
