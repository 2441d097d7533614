"""Folders, runs, fields and cells."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_SORTED_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")  # by code point
_RUN_KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "folders",
        sa.Column("pk", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("stamp", sa.Text),
        sa.Column("bookmark", sa.Text, nullable=False),
        sa.Column("other_names", sa.Text, nullable=False),
        sa.UniqueConstraint("name", name="folders_by_name"),
    )
    op.create_table(
        "runs",
        sa.Column("pk", _RUN_KEY, primary_key=True),
        sa.Column("folder", sa.Integer, nullable=False),
        sa.Column("id", _SORTED_TEXT, nullable=False),
        sa.Column("start", sa.Double, nullable=False),
        sa.Column("is_settled", sa.Boolean, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("names", sa.Text, nullable=False),
        sa.Column("row", sa.Text, nullable=False),
        sa.Column("details", sa.Text, nullable=False),
        sa.Column("scans", sa.Text),
        sa.UniqueConstraint("folder", "id", name="runs_by_id"),
    )
    op.create_index("runs_by_start", "runs", ["folder", "start", "id"])
    op.create_index("runs_by_settled", "runs", ["folder", "is_settled"])
    op.create_table(
        "fields",
        sa.Column("pk", sa.Integer, primary_key=True),
        sa.Column("folder", sa.Integer, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("part", sa.Text, nullable=False),
        sa.UniqueConstraint("folder", "name", "part", name="fields_by_name"),
    )
    op.create_table(
        "cells",
        sa.Column("field", sa.Integer, nullable=False),
        sa.Column("kind", sa.SmallInteger, nullable=False),
        sa.Column("number", sa.Double, nullable=False),
        sa.Column("text", _SORTED_TEXT, nullable=False),
        sa.Column("run", _RUN_KEY, nullable=False),
        sa.PrimaryKeyConstraint("field", "kind", "number", "text", "run").ddl_if(dialect="sqlite"),
        sqlite_with_rowid=False,
    )
    op.create_index("cells_by_run", "cells", ["run", "field"])
    if op.get_bind().dialect.name == "postgresql":
        op.create_index("cells_by_value", "cells", ["field", "kind", "number", "run"])
