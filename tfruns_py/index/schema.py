"""The index's tables. A change needs a revision in `migrations/`, which upgrades older indexes.

So does raising `RULES`. That revision empties the tables, so that each run is read again.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    MetaData,
    PrimaryKeyConstraint,
    SmallInteger,
    String,
    Table,
    Text,
    UniqueConstraint,
)

#: The newest revision. Alembic is loaded only for an index that has an older one.
REVISION = "0005"

metadata = MetaData()

_SORTED_TEXT = Text().with_variant(Text(collation="C"), "postgresql")  # by code point
_RUN_KEY = BigInteger().with_variant(Integer(), "sqlite")

#: The index's revision, where Alembic looks for it.
alembic_version = Table(
    "alembic_version",
    metadata,
    Column("version_num", String(32), nullable=False),
    PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
)

#: The store's own folder and its archive, each with the store's bookmark from the last refresh.
folders = Table(
    "folders",
    metadata,
    Column("pk", Integer, primary_key=True),
    Column("name", Text, nullable=False),
    Column("bookmark", Text, nullable=False),
    Column("other_names", Text, nullable=False),  # the subfolders that are not runs, as JSON
    # A count of writes, by which a writer notices that another wrote in the meantime.
    Column("writes", BigInteger, nullable=False, server_default="0"),
    UniqueConstraint("name", name="folders_by_name"),
)

#: A run's row of the runs table as a JSON list, which is the quickest to hand back.
runs = Table(
    "runs",
    metadata,
    Column("pk", _RUN_KEY, primary_key=True),
    Column("folder", Integer, nullable=False),
    Column("id", _SORTED_TEXT, nullable=False),
    Column("start", Double, nullable=False),
    Column("is_settled", Boolean, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("shape", BigInteger, nullable=False),
    Column("row", Text, nullable=False),
    Column("details", Text, nullable=False),
    Column("scans", Text),  # how far an unfinished run's event files have been read
    Column("waiting", Text),  # a queued run's `waiting_note`
    UniqueConstraint("folder", "id", name="runs_by_id"),
    Index("runs_by_start", "folder", "start", "id"),
    Index("runs_by_settled", "folder", "is_settled"),
    Index("runs_by_shape", "shape"),
)

#: The column names for a row's values, as a JSON list. Most runs share the same shape.
shapes = Table(
    "shapes",
    metadata,
    Column("digest", BigInteger, primary_key=True, autoincrement=False),
    Column("names", Text, nullable=False),
)

#: The columns in use. `name` is JSON, or a hash if very long, or empty for a cached formula. `part`
#: is `value`, `min`, `max`, or `item` for the members of a list.
fields = Table(
    "fields",
    metadata,
    Column("pk", Integer, primary_key=True),
    Column("folder", Integer, nullable=False),
    Column("name", Text, nullable=False),
    Column("part", Text, nullable=False),
    UniqueConstraint("folder", "name", "part", name="fields_by_name"),
)

#: Every value once more, in sorted order, for filtering and ordering. See `rundir/indexed.py`.
#: PostgreSQL cannot index a long text, so there an index without `text` stands in for the key.
cells = Table(
    "cells",
    metadata,
    Column("field", Integer),
    Column("kind", SmallInteger),
    Column("number", Double),
    Column("text", _SORTED_TEXT),
    Column("run", _RUN_KEY),
    PrimaryKeyConstraint("field", "kind", "number", "text", "run").ddl_if(dialect="sqlite"),
    Index("cells_by_value", "field", "kind", "number", "run").ddl_if(dialect="postgresql"),
    Index("cells_by_run", "run", "field"),
    sqlite_with_rowid=False,
)
