"""Prometheus metrics. Counters are per replica; the queue gauges cover the whole database."""

from collections.abc import Iterable
from typing import get_args

import orjson
from prometheus_client import Counter, Gauge, Histogram

from service.logs import log
from service.store.jobs import UNFINISHED, ErrorCode, JobRecord, Status

_DURATION_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800, 7200)

queue_depth = Gauge("foldwise_queue_depth", "Jobs waiting for a worker.")
jobs_running = Gauge("foldwise_jobs_running", "Jobs being computed.")
workers = Gauge("foldwise_workers", "Worker processes.", ["state"])
jobs_ended = Counter("foldwise_jobs", "Jobs that have ended.", ["kind", "status"])
job_failures = Counter("foldwise_job_failures", "Failed jobs, by the code of the error.", ["code"])
job_retries = Counter("foldwise_job_retries", "Jobs requeued after they had started.")
job_seconds = Histogram(
    "foldwise_job_duration_seconds", "From a job's start to its end.", ["kind"], buckets=_DURATION_BUCKETS
)
queue_seconds = Histogram(
    "foldwise_job_wait_seconds", "From a job's submission to its start.", buckets=_DURATION_BUCKETS
)
request_seconds = Histogram(
    "foldwise_request_duration_seconds", "HTTP requests.", ["operation", "status"], buckets=_DURATION_BUCKETS
)


def initialize_counters(kinds: Iterable[str]) -> None:
    """Initialize each series at 0, because Prometheus sees no increase in a series that first appears at 1."""
    for code in get_args(ErrorCode):
        job_failures.labels(code)
    for kind in kinds:
        for status in set(get_args(Status)) - set(UNFINISHED):
            jobs_ended.labels(kind, status)


def record_job_end(job: JobRecord) -> None:
    """Record the end of `job` in the log and the metrics."""
    code = orjson.loads(job.error)["code"] if job.error else None
    seconds = None
    jobs_ended.labels(job.kind, job.status).inc()
    if code:
        job_failures.labels(code).inc()
    if job.started_at and job.finished_at:
        seconds = round(job.finished_at - job.started_at, 4)
        job_seconds.labels(job.kind).observe(seconds)
        queue_seconds.observe(job.started_at - job.created_at)
    log(
        "job_ended",
        job_id=job.id,
        kind=job.kind,
        status=job.status,
        error_code=code,
        attempt=job.attempts,
        seconds=seconds,
    )
