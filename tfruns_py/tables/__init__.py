"""Calculations on the runs table, and its export to files.

`frame` gives the table as a DataFrame, and `results` knows which way is better for each result.
`means` and `statistics` average over seeds, `comparison` compares runs, and `importance` ranks the
flags. `stale` and `redoing` find the runs to repeat. `export` and `readable` write files.
"""

from tfruns_py.tables.comparison import ComparedValue, Comparison, Rows, make_comparison
from tfruns_py.tables.export import (
    WRITERS,
    export_path,
    save_export,
    to_csv,
    to_json,
    to_json_lines,
    write_table,
)
from tfruns_py.tables.frame import runs_frame
from tfruns_py.tables.importance import Importance, find_importance
from tfruns_py.tables.means import (
    Group,
    Means,
    ask_for_means,
    averaged_in,
    configurations_in,
    differences_in,
    group_runs,
    groups_of,
    labels_of,
    means_table,
    output_flags,
    ranked_rows,
    rows_by_value,
)
from tfruns_py.tables.redoing import Redoing
from tfruns_py.tables.results import Better, best_indices, better_in, say_if_worst_first
from tfruns_py.tables.stale import find_stale, stale_table
from tfruns_py.tables.statistics import Difference, deviation, mean, mean_texts
