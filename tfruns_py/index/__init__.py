"""A database of the runs' rows, in SQLite or PostgreSQL. It is a cache of the run directories.

It offers `read_index`, which refreshes it and then reads, `index_run` for a run that has just
ended, the tables that queries need, and a way to have costly values `remembered`.
"""

from tfruns_py.index.refresh import has_index, index_run, read_index
from tfruns_py.index.rows import (
    MOST_REMEMBERED,
    NAMES,
    NotRemembered,
    field_keys,
    names_of,
    remembered_field,
)
from tfruns_py.index.schema import cells, runs
