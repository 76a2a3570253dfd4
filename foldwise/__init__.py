"""The Python client of Foldwise. Start with `connect`.

with foldwise.connect() as fw:
    job = fw.run(frame, target="churn")
    job.predict(new_frame)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from foldwise.errors import FoldwiseError, FoldwiseWarning, JobFailed, Refused

if TYPE_CHECKING:
    from foldwise.client import Client, connect
    from foldwise.jobs import Job
    from foldwise.tables import StoredTable

__all__ = [
    "Client",
    "FoldwiseError",
    "FoldwiseWarning",
    "Job",
    "JobFailed",
    "Refused",
    "StoredTable",
    "connect",
]

# Loaded on first use, so that `foldwise --help` imports no HTTP library.
_MODULE_BY_NAME = {"Client": "client", "connect": "client", "Job": "jobs", "StoredTable": "tables"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'foldwise' has no attribute {name!r}")
        return getattr(import_module(f"foldwise.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
