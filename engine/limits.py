"""Bounds on the size of one job."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """An error names the field that was exceeded, so a service can expose each field as a setting."""

    max_candidates: int = 10_000
    max_expanded_columns: int = 50_000
    max_resamples: int = 100_000
    max_fits: int = 100_000_000
    max_job_memory_bytes: int = 16 * 2**30
