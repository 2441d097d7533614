"""Keep the rows of one edition of the rules only, and one bookmark for each folder."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"
#: The edition of the rules by which the emptied tables are filled again.
rules = 3


def upgrade() -> None:
    for table in ("cells", "fields", "runs", "folders"):
        op.execute(sa.table(table).delete())
    with op.batch_alter_table("folders") as folders:  # SQLite drops a column only from 3.35
        folders.drop_column("stamp")
