import pytest

from tests.support import script
from tfruns_py import train


@pytest.mark.parametrize(
    ("source", "options", "said"),
    [
        (
            "flags(a=1, b=2); log_metrics(lr=1, x=2, loss=3, val_loss=0.123456); log_eval(acc=0.5)",
            {},
            "2 flags, eval_acc=0.5, val_loss=0.1235, loss=3 and 2 more.",
        ),
        (
            "flags(a=1); print('loss 0.5')",
            {},
            "1 flag, loss=0.5. Curves were read from the output.",
        ),
        (
            "",
            {},
            "no flags, no metrics. For metrics, print them as in `epoch 3 val loss 0.31`, or give"
            " --metric REGEX. For flags, parse arguments, load a config file or call"
            " tfruns_py.flags().",
        ),
        ("flags(a=1)", {"metrics": "(?P<x>y)"}, "1 flag, no metrics. --metric matched no number."),
        ("", {"capture": False}, "no flags, no metrics."),
        ("1 / 0", {"check": False}, "no flags, no metrics."),
    ],
)
def test_a_run_ends_by_saying_what_was_recorded(source, options, said, capfd):
    imports = "from tfruns_py import flags, log_eval, log_metrics"
    run = train(script(f"{imports}\n{source}"), **options)
    last = capfd.readouterr().err.splitlines()[-1]
    assert last == f"tfruns: Run {run.id} {run.status} after {run['duration']:.1f} s: {said}"
