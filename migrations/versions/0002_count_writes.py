"""Count the writes to each folder's rows, and drop those that were written with no such check."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for table in ("cells", "fields", "runs", "folders"):
        op.execute(sa.table(table).delete())
    op.add_column("folders", sa.Column("writes", sa.BigInteger, nullable=False, server_default="0"))
