import re
import socket
from pathlib import Path

import pytest

from service import commands
from service.resources import count_usable_cpus, get_usable_memory_bytes
from service.settings import Settings, SetupError
from service.store.store import Store

GIB = 2**30


def test_documented_settings_match_settings_fields():
    text = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text()
    documented = re.findall(r"^\| `FOLDWISE_(\w+)` \|", text, re.MULTILINE)
    assert sorted(documented) == sorted(name.upper() for name in Settings.model_fields)


def test_options_override_the_environment(monkeypatch):
    for name, value in {
        "PORT": "1234",
        "WORKERS": "7",
        "API_KEYS": " one, two ,",
        "DASK_ADDRESS": "",
    }.items():
        monkeypatch.setenv(f"FOLDWISE_{name}", value)
    settings = Settings.load(port=None, workers=2)
    assert (settings.port, settings.workers, settings.dask_address) == (1234, 2, None)
    assert settings.api_keys == ["one", "two"]
    assert "two" not in repr(settings)


def test_load_names_invalid_setting(monkeypatch):
    monkeypatch.setenv("FOLDWISE_MAX_UPLOAD_BYTES", "lots")
    with pytest.raises(SetupError, match="FOLDWISE_MAX_UPLOAD_BYTES"):
        Settings.load()


def test_serve_reports_port_in_use(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(SetupError, match="in use"):
        commands.serve(port=listener.getsockname()[1], data_dir=tmp_path)


def test_database_connection_error_omits_password(tmp_path):
    pytest.importorskip("psycopg")
    with pytest.raises(SetupError, match="cannot be opened") as error:
        Store(Settings(data_dir=tmp_path, database_url=f"postgresql://me:hunter2@/none?host={tmp_path}"))
    assert "hunter2" not in str(error.value)
    with pytest.raises(SetupError, match="FOLDWISE_DATABASE_URL"):
        Store(Settings(data_dir=tmp_path, database_url="nonsense"))


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"cpu.max": "150000 100000", "memory.max": GIB}),
        (
            "0::/pod/app",
            {"pod/cpu.max": "50000 100000", "pod/app/cpu.max": "max 100000", "pod/memory.max": GIB},
        ),
        (
            "4:memory:/docker/1\n2:cpu,cpuacct:/docker/1",
            {
                "cpu/cpu.cfs_quota_us": 100000,
                "cpu/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": GIB,
            },
        ),
    ],
)
def test_usable_resources_respect_cgroup_limits(tmp_path, membership, files):
    unlimited = get_usable_memory_bytes(tmp_path)
    contents = {"proc/self/cgroup": membership} | {
        f"sys/fs/cgroup/{name}": text for name, text in files.items()
    }
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert count_usable_cpus(tmp_path) == 1
    assert get_usable_memory_bytes(tmp_path) == GIB < unlimited
