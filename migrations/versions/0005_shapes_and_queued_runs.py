"""Keep each list of column names once, and note what a queued run waits for."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_SORTED_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")  # by code point
_RUN_KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    for table in ("cells", "fields", "folders"):
        op.execute(sa.table(table).delete())
    op.drop_table("runs")  # SQLite drops a column only from 3.35
    op.create_table(
        "runs",
        sa.Column("pk", _RUN_KEY, primary_key=True),
        sa.Column("folder", sa.Integer, nullable=False),
        sa.Column("id", _SORTED_TEXT, nullable=False),
        sa.Column("start", sa.Double, nullable=False),
        sa.Column("is_settled", sa.Boolean, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("shape", sa.BigInteger, nullable=False),
        sa.Column("row", sa.Text, nullable=False),
        sa.Column("details", sa.Text, nullable=False),
        sa.Column("scans", sa.Text),
        sa.Column("waiting", sa.Text),
        sa.UniqueConstraint("folder", "id", name="runs_by_id"),
    )
    op.create_index("runs_by_start", "runs", ["folder", "start", "id"])
    op.create_index("runs_by_settled", "runs", ["folder", "is_settled"])
    op.create_index("runs_by_shape", "runs", ["shape"])
    op.create_table(
        "shapes",
        sa.Column("digest", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("names", sa.Text, nullable=False),
    )
