import unicodedata

import pytest

from tests.support import ids, make_run
from tfruns_py import ColumnError, ls_runs, set_better
from tfruns_py.query import completions, resolve_name

#: Thai, Hindi, Arabic, and Latin with a mark that has no composed form.
PAIRS = [("ขาว", "ข้าว"), ("ข่าว", "ข้าว"), ("कल", "काल"), ("عَلم", "عِلم"), ("x", "x\u0302")]


@pytest.mark.parametrize(("one", "other"), PAIRS)
def test_names_that_differ_in_a_mark_are_two(one, other):
    first = make_run(evaluation={one: 1})
    with pytest.raises(ColumnError, match="No column"):
        ls_runs(f"`eval_{other}` > 0")
    second = make_run(evaluation={other: 2}, curves={f"{other}/val": [3, 4]})
    assert ids(ls_runs(f"eval_{one} > 0")) == ids([first])
    assert ids(ls_runs(f"EVAL_{other}*2 == 4 and min({other}/val) == 3")) == ids([second])
    assert ids(ls_runs(f"eval_{other}".upper() + " > 0", order=f"{other}-val")) == ids([second])
    assert completions([f"eval_{other}"])[0] == f"eval_{other}"
    told = set_better(higher=one, lower=other)
    assert (told[f"eval_{one}"], told[f"eval_{other}"]) == ("higher", "lower")


def test_a_name_is_found_however_it_is_composed():
    columns = ["eval_précision", "eval_precision", "eval_น้ำ"]
    for column in columns:
        assert resolve_name(unicodedata.normalize("NFKD", column), columns) == [column]
