"""`at(a, min(b))` is the value that was logged with that point, whatever each curve counts."""

import pytest

from tests.rundir.writers import Writer
from tests.support import make_run
from tfruns_py import ls_runs, run_info


@pytest.mark.parametrize(
    ("logged", "expected"),
    [
        # In order: `l` is a loss and `a` an accuracy, at that step. `L` is the least loss.
        ("l100 a0 L200 a1 l300 a2", 1),
        ("a0 l100 a1 L200 a2 l300", 1),
        ("l0 a0 L100 a1 l200 a2", 1),
        ("l0 a0 L1 a100 l2 a200", 100),
        ("l0 l1 l2 a0 l3 l4 L5 a1 l6 l7 l8 a2", 1),
        ("l0 l1 l2 a0 l3 L4 l5 a1 l6 l7 l8 a2", None),
        ("l0 l1 a1 L2 l3 a3 l4", 1),
        ("l100 a0 L200 a1 l300", None),
        ("l100 L200 l300 a0 a1 a2", None),
        ("a0 a1 a2 l100 L200 l300", None),
        ("l100 L200 l300 a100 a200", 200),
        ("l10 l20 a10 L30 a20 l40 a30 l50 a40", None),
        ("l0 a0 L1 a1 l0 a0 l1 a1+", 1),
        ("l5 a0 L10 a1 l5 a0 l10 a1+", 1),
    ],
)
def test_the_value_is_the_one_logged_with_the_best_or_else_missing(logged, expected):
    run_dir = make_run()
    writer = Writer(run_dir / "logs")
    for word in logged.split():
        step = int(word[1:].rstrip("+"))
        if word[0] == "a":
            writer.scalar("test_acc", step + word.count("+"), step)
        else:
            writer.scalar("val_loss", word[0] == "l", step)
    assert run_info(run_dir)["at(test_acc, min(val_loss))"] == expected
    assert len(ls_runs(f"at(test_acc, min(val_loss)) is {'not' * bool(expected)} None")) == 1
