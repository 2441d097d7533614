"""Note what each queued run waits for, and read every run again to fill that in."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for table in ("cells", "fields", "runs", "folders"):
        op.execute(sa.table(table).delete())
    op.add_column("runs", sa.Column("waiting", sa.Text))
