"""What is worked out from a runs table, with no thought for how it will look.

It offers the runs table as a `frame`, its `results` and which way is better for each, `means` over
seeds with their `statistics`, a `comparison` of runs, which are `stale`, the `importance` of flags,
and `export` to files, some of them `readable`.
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
from tfruns_py.tables.results import Better, best_places, better_in, say_if_worst_first
from tfruns_py.tables.stale import find_stale, stale_table
from tfruns_py.tables.statistics import Difference, deviation, mean, mean_texts
