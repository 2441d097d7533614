"""A database of the runs' rows, in SQLite or PostgreSQL. It is a cache of the run directories.

`read_index` refreshes the index and then reads it, and `index_run` adds a run that has just ended.
The package also offers the tables that queries need, and a cache for values that are slow to
compute.
"""

from tfruns_py.index.refresh import has_index, index_run, read_index
from tfruns_py.index.rows import MOST_CACHED, NAMES, NotCached, cache_field, field_keys, names_of
from tfruns_py.index.schema import cells, runs
