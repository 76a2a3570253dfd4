"""A job's estimated time, which stays null for those already stored, and its leading models."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("estimated_seconds", sa.Double()))
    op.add_column("jobs", sa.Column("leaders", sa.Text()))
