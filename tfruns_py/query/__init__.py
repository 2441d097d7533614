"""Selects runs, for the library, the command line and the board alike.

`select` turns whatever names runs into a `Selection`, which gives each `Run` or a `Table`. `curves`
and `media` read what the runs logged. A query goes through these steps:

1. `arguments` builds a `Query`. Strings (`parser`) and column objects both become `expressions`.
2. `names` finds the columns that it means, and `conditions` checks its values against the store.
3. `sql` compiles it, and `index_reader` runs it. `curves` computes functions of a curve's points.
"""

from tfruns_py.query.arguments import OrderBy, Query, Where, as_columns, as_orders, make_query
from tfruns_py.query.curves import (
    chosen_curves,
    curves_named,
    curves_of,
    history_table,
    system_curves,
)
from tfruns_py.query.expressions import (
    Column,
    Filter,
    Formula,
    Named,
    Order,
    marks_as_letters,
    words_in,
)
from tfruns_py.query.media import media_of
from tfruns_py.query.names import SHORTEST_ENDING, resolve, resolve_all, resolve_name
from tfruns_py.query.parser import completions, parse_column, spell, spell_order
from tfruns_py.query.run import Run, as_recorded, corrections_of, read_run
from tfruns_py.query.selection import (
    Runs,
    Selection,
    column_values,
    load_runs,
    run_info,
    run_or_latest,
    select,
    select_to_change,
)
from tfruns_py.query.table import (
    Table,
    as_shown,
    columns_of,
    from_frame,
    in_table_order,
    is_numeric,
    table_of,
    to_frame,
    without_repeats,
)
