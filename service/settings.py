"""Every setting of the service. Each is also a FOLDWISE_* variable, described in docs/deployment.md."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from engine.limits import Limits
from service.resources import count_usable_cpus, get_usable_memory_bytes

DATABASE_FILE = "foldwise.db"
PATH_PREFIX = r"^(/[A-Za-z0-9_.~%-]+)*/?$"
MAX_UPLOAD_BYTES = 4 * 2**30
MAX_ROWS = 20_000_000
MAX_COLUMNS = 100_000
MAX_JSON_DEPTH = 16

_BYTES_PER_IDLE_PROCESS = 400 * 2**20


class SetupError(Exception):
    """A command's configuration is invalid. The message says what to change."""


def _split_commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _get_default_worker_count() -> int:
    # The API process and the worker reserved for short jobs are two more processes.
    return max(1, min(count_usable_cpus(), get_usable_memory_bytes() // _BYTES_PER_IDLE_PROCESS - 2))


CommaSeparated = Annotated[list[str], NoDecode, BeforeValidator(_split_commas)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FOLDWISE_", env_ignore_empty=True)

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    data_dir: Path = Path("foldwise-data")
    database_url: str | None = Field(default=None, repr=False)
    api_keys: CommaSeparated = Field(default=[], repr=False)
    allowed_hosts: CommaSeparated = []
    path_prefix: str = Field(default="", pattern=PATH_PREFIX)
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"

    workers: PositiveInt = Field(default_factory=_get_default_worker_count)
    threads: PositiveInt = Field(default_factory=count_usable_cpus)
    warm_up: bool = True
    dask_address: str | None = None
    small_job_seconds: PositiveFloat = 1.0
    max_attempts: PositiveInt = 3
    max_interruptions: PositiveInt = 25
    lease_seconds: float = Field(default=15.0, ge=1)
    cache_bytes: PositiveInt = 16 * 2**30

    max_upload_bytes: PositiveInt = Field(
        default_factory=lambda: min(MAX_UPLOAD_BYTES, get_usable_memory_bytes() // 3)
    )
    max_json_bytes: PositiveInt = 256 * 2**20
    max_rows: PositiveInt = MAX_ROWS
    max_columns: PositiveInt = MAX_COLUMNS
    max_json_depth: PositiveInt = MAX_JSON_DEPTH
    max_queued_jobs: PositiveInt = 10_000
    max_candidates: PositiveInt = Limits.max_candidates
    max_expanded_columns: PositiveInt = Limits.max_expanded_columns
    max_resamples: PositiveInt = Limits.max_resamples
    max_fits: PositiveInt = Limits.max_fits
    max_job_seconds: PositiveFloat = 86_400
    max_job_memory_bytes: PositiveInt = Field(default_factory=lambda: get_usable_memory_bytes() * 3 // 4)

    @classmethod
    def load(cls, **options: Any) -> Self:
        """Return the settings from the environment, overridden by the `options` that are not None."""
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            messages = (
                f"FOLDWISE_{str(detail['loc'][0]).upper()}: {detail['msg']}." for detail in error.errors()
            )
            raise SetupError(" ".join(messages)) from None

    @property
    def cache_dir(self) -> Path:
        return self.data_dir.absolute() / "cache"

    @property
    def worker_process_count(self) -> int:
        """`workers`, plus one reserved for short jobs."""
        return self.workers + 1

    @property
    def max_offloaded_requests(self) -> int:
        """The limit on concurrent offloaded requests. At least two, so that a slow prediction blocks no upload."""
        return max(2, self.workers)

    @property
    def job_limits(self) -> Limits:
        return Limits(**{name: getattr(self, name) for name in Limits.__dataclass_fields__})
