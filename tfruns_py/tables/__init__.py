"""What is worked out from a runs table, with no thought for how it will look.

It offers the runs' `results` and which way is better for each, `means` over seeds, a `comparison`
of runs, which are `stale`, the `importance` of flags, values as `text` that tells them apart, and
`export` to files.
"""

from tfruns_py.tables.comparison import ComparedValue, Comparison, Rows, make_comparison
from tfruns_py.tables.export import WRITERS, save_export, to_csv, to_json, write_table
from tfruns_py.tables.importance import Importance, find_importance
from tfruns_py.tables.means import (
    Group,
    ask_for_means,
    averaged_in,
    configurations_in,
    deviation,
    group_runs,
    mean,
    means_table,
    rows_by_value,
)
from tfruns_py.tables.redoing import Redoing
from tfruns_py.tables.results import Better, best_places, better_in, without_repeats
from tfruns_py.tables.stale import find_stale, stale_table
from tfruns_py.tables.text import (
    as_assignments,
    brief,
    column_texts,
    differences,
    differing_columns,
    exact,
    short_ids,
    shortened,
    size,
    span,
    told_apart,
    visible,
)
