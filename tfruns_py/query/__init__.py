"""How runs are chosen, for the library, the command line and the board alike.

It offers `select`, which makes a `Selection` of whatever names runs, and what a selection gives: a
`Run`, a `Table` or a `history`. `evaluate` gives any expression's values for some runs, and
`completions` the words that a query can use. `language` parses filters, orders and expressions,
and `sql` compiles them.
"""

from tfruns_py.query.curves import curves_of, system_curves
from tfruns_py.query.evaluation import evaluate
from tfruns_py.query.expressions import Column, Formula, Named, Order, marks_as_letters, words_in
from tfruns_py.query.finding import run_info, run_or_latest, select_to_change
from tfruns_py.query.history import chosen_curves, history_table
from tfruns_py.query.names import SHORTEST_ENDING, resolve, resolve_all, resolve_name
from tfruns_py.query.parser import completions, parse_column, spell, spell_order
from tfruns_py.query.query import OrderBy, Query, as_columns, as_orders, make_query
from tfruns_py.query.run import Run, read_run
from tfruns_py.query.selection import Runs, Selection, load_runs, select
from tfruns_py.query.table import (
    Table,
    columns_of,
    from_frame,
    in_table_order,
    is_numeric,
    table_of,
    to_frame,
)
