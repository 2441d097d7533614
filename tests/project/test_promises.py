"""Programs and stores that worked with a release keep working."""

import inspect
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
import typer

import tfruns_py
from tests.support import DATA, tfruns
from tfruns_py import col, history, ls_runs, rerun, run_info
from tfruns_py.cli.app import app
from tfruns_py.rundir.record import STATUSES
from tfruns_py.rundir.summary import FIXED_COLUMNS


def call(name, function):
    signature = inspect.signature(function)
    bare = [part.replace(annotation=part.empty) for part in signature.parameters.values()]
    return f"{name}{inspect.Signature(bare)}"


def members(kind):
    yield f"class {kind.__name__}({', '.join(base.__name__ for base in kind.__bases__)})"
    own = [base for base in kind.__mro__ if base.__module__.startswith("tfruns_py")]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    for name in sorted(name for name in names if not name.startswith("_")):
        path, member = f"{kind.__name__}.{name}", getattr(kind, name, None)
        yield call(path, member) if inspect.isfunction(member) else path


def interface():
    for name in tfruns_py.__all__:
        thing = getattr(tfruns_py, name)
        yield from members(thing) if inspect.isclass(thing) else [call(name, thing)]
    yield from members(type(col("any")))
    for name, command in typer.main.get_command(app).commands.items():
        words = [word for part in command.params for word in (*part.opts, *part.secondary_opts)]
        yield " ".join(["tfruns", name, *words])
    yield " ".join(["columns:", *FIXED_COLUMNS])
    yield " ".join(["statuses:", *STATUSES])


def test_the_public_names_and_signatures():
    """Add to the file as the interface grows. Nothing in it may go, or change its place."""
    assert list(interface()) == (DATA / "interface.txt").read_text().splitlines()


@pytest.fixture(params=["with its index", "without"])
def format_1(request):
    shutil.copytree(DATA / "stores" / "format_1", "tfruns")
    if request.param == "without":
        Path("tfruns/runs.db").unlink()


def test_a_store_of_format_1_opens_whole(format_1, capsys):
    again, dead, failed, first = map(run_info, ls_runs().id)
    assert (first.name, first.tags, first["note"]) == ("first", ["baseline", "best"], "For table 2")
    assert first.flags == {"lr": 0.01, "layers": [64, 32], "fail": False, "hang": False}
    assert (first.evaluation, first.properties) == ({"acc": 0.1 + 0.2}, {"data": "digits"})
    assert first["start"] == datetime(2026, 12, 26, 6, 31, 31, 239784, UTC)
    assert (first.output, first.provenance.python) == ("done\n", "3.11.7")
    assert first.provenance.files["weights.txt"].read_text() == "0.01"

    assert (again.flags["lr"], again["prop_parent"]) == (0.02, first.id)
    assert (failed["error_message"], failed.exit_code) == ("ValueError: diverged", 1)
    assert dead.status in ("killed", "unknown")  # only its own host can tell
    assert list(history([first, dead]).value) == [0.9, 0.2, 0.6] * 2
    assert tfruns("ls", "min(loss) == 0.2", "--format", "csv").stdout.count("\n") == 5

    [archived] = ls_runs(archived=True).itertuples()
    assert (archived.flag_lr, archived.sweep) == (0.5, "2026-12-26T06-31-35Z-7ev4")
    assert "damaged" not in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:Packages have changed")
def test_a_run_of_format_1_can_be_rerun(format_1):
    assert rerun("xnq6").provenance.files["weights.txt"].read_text() == "0.02"


def test_attempts_evaluations_and_printed_numbers_open_whole():
    shutil.copytree(DATA / "stores" / "format_1_with_attempts", "tfruns")
    pruned, *_, child, base = map(run_info, ls_runs().id)
    assert list(ls_runs().status) == ["pruned", *["completed"] * 5]
    assert (base.evaluation, base.flags["epochs"], base.problems) == ({"accuracy": 0.4}, 4, [])
    assert list(history(base, "val_acc").value) == [0.01, 0.02, 0.03, 0.04]
    assert base["duration"] < (base["end"] - base["start"]).total_seconds()
    assert (child["prop_parent"], pruned.metrics) == (base.id, {"val_acc": 0.02})

    next(child.run_dir.glob("tfruns.d/printed/*")).unlink()
    with pytest.warns(tfruns_py.TfrunsWarning, match="printed.* is missing"):
        tfruns_py.reindex()
