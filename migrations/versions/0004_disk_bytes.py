"""Read every run again, since rows now have `disk_bytes`."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"
#: The edition of the rules by which the emptied tables are filled again.
rules = 4


def upgrade() -> None:
    for table in ("cells", "fields", "runs", "folders"):
        op.execute(sa.table(table).delete())
