"""The current tables. A test checks that they equal what the migrations build.

Times are Unix seconds. User text is stored only inside JSON, which escapes characters that databases reject.
"""

import sqlalchemy as sa

CHUNK_BYTES = 4 * 2**20

_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

metadata = sa.MetaData()

datasets = sa.Table(
    "datasets",
    metadata,
    sa.Column("serial", _SERIAL, primary_key=True),
    sa.Column("id", sa.String(32), nullable=False, unique=True),
    # Set while the chunks are being written or removed. After this time, any replica may purge them.
    sa.Column("hidden_until", sa.Double()),
    sa.Column("document", sa.Text(), nullable=False),
    # Set only while the dataset is visible.
    sa.Column("idempotency_key", sa.String(64)),
    sa.Column("request_digest", sa.String(64)),
    sa.Index("datasets_by_idempotency_key", "idempotency_key", unique=True),
)

dataset_chunks = sa.Table(
    "dataset_chunks",
    metadata,
    sa.Column(
        "dataset_id", sa.String(32), sa.ForeignKey("datasets.id", ondelete="CASCADE"), primary_key=True
    ),
    sa.Column("position", sa.Integer(), primary_key=True),
    sa.Column("data", sa.LargeBinary(), nullable=False),
)

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("serial", _SERIAL, primary_key=True),
    sa.Column("id", sa.String(32), nullable=False, unique=True),
    sa.Column("dataset_id", sa.String(32), sa.ForeignKey("datasets.id"), nullable=False),
    sa.Column("kind", sa.String(32), nullable=False),
    sa.Column("status", sa.String(16), nullable=False),
    sa.Column("is_small", sa.Boolean(), nullable=False),
    sa.Column("memory_bytes", sa.BigInteger(), nullable=False),
    sa.Column("timeout_seconds", sa.Double()),
    sa.Column("idempotency_key", sa.String(64)),
    sa.Column("request_digest", sa.String(64)),
    # Incremented by every claim, and is the fencing token: only the latest attempt may write.
    sa.Column("attempts", sa.Integer(), nullable=False),
    sa.Column("crashes", sa.Integer(), nullable=False),
    sa.Column("interruptions", sa.Integer(), nullable=False),
    sa.Column("replica", sa.String(32)),
    sa.Column("leased_until", sa.Double()),
    sa.Column("done", sa.BigInteger(), nullable=False),
    sa.Column("total", sa.BigInteger(), nullable=False),
    sa.Column("created_at", sa.Double(), nullable=False),
    sa.Column("started_at", sa.Double()),
    sa.Column("finished_at", sa.Double()),
    sa.Column("artifact_names", sa.Text()),
    sa.Column("versions", sa.Text()),
    sa.Column("error", sa.Text()),
    sa.Column("spec", sa.Text(), nullable=False),
    sa.Column("result", sa.Text()),
    # From service/headline.py and keywords.py.
    sa.Column("headline", sa.Text()),
    sa.Column("keywords", sa.Text()),
    sa.Column("estimated_seconds", sa.Double()),
    sa.Column("leaders", sa.Text()),
    sa.Index("jobs_by_dataset_id", "dataset_id", "serial"),
    sa.Index("jobs_by_kind", "kind", "serial"),
    sa.Index("jobs_by_status", "status", "serial"),
    sa.Index("jobs_by_idempotency_key", "idempotency_key", unique=True),
)

artifact_chunks = sa.Table(
    "artifact_chunks",
    metadata,
    sa.Column("job_id", sa.String(32), sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("artifact", sa.Integer(), primary_key=True),  # An index into the job's artifact_names.
    sa.Column("position", sa.Integer(), primary_key=True),
    sa.Column("data", sa.LargeBinary(), nullable=False),
)
