"""What tracking costs a training script."""

import re
from functools import partial
from pathlib import Path

from benchmarks.peers.loading import PROJECT
from benchmarks.timing import process, report, timed
from tfruns_py import history

_STOPWATCH = """
import time
{setup}
began = time.{clock}()
{work}
print("took", time.{clock}() - began)
"""
_TRAIN = ("-m", "tfruns_py", "train", "--runs-dir")
_CALLS = 20_000
# Each one's setup, its call, and what makes it store all that it was given.
_LOGGERS = {
    "ours": ("from tfruns_py import log_metrics", "log_metrics(loss=n / 3, step=n)", ""),
    "Trackio": (
        "import trackio; trackio.init('logged')",
        "trackio.log({'loss': n / 3}, n)",
        "trackio.finish()",
    ),
    "tensorboardX": (
        "import tensorboardX; writer = tensorboardX.SummaryWriter('x/' + str(time.time()))",
        "writer.add_scalar('loss', n / 3, n)",
        "writer.close()",
    ),
    "Aim": (
        "import aim; run = aim.Run(repo='aim', system_tracking_interval=None)",
        "run.track(n / 3, 'loss', n)",
        "run.close()",
    ),
}


def _inside(work: str, setup: str = "", clock: str = "perf_counter", launcher: tuple = ()) -> float:
    """Timed in a process of its own."""
    Path("timed.py").write_text(_STOPWATCH.format(setup=setup, work=work, clock=clock))
    return float(re.search(r"took (\S+)", process(*launcher, "timed.py"))[1])


def _one_scalar(logger: str, until_stored: bool) -> float:
    """The peers' calls only queue a value, and another thread stores it."""
    setup, call, finish = _LOGGERS[logger]
    work = f"for n in range({_CALLS}): {call}\n{finish * until_stored}"
    clock = "process_time" if until_stored else "perf_counter"
    return _inside(work, setup, clock, (*_TRAIN, "logged") * (logger == "ours")) / _CALLS


def _points_in_aim(run: str) -> int:
    """In a process of its own, since Aim keeps a run that it has opened locked."""
    code = _LOGGERS["Aim"][0].replace("Run(", f"Run({run!r}, ") + "; [curve] = run.metrics()"
    return int(process("-c", f"{code}; print(len(curve.values.values_list()))"))


def measure(store: Path) -> None:
    import aim
    from trackio.sqlite_storage import SQLiteStorage

    Path("aim").mkdir()
    aim.Repo("aim", init=True).close()
    report(
        "Import, in a training script",
        21,
        partial(_inside, "from tfruns_py import flags, log_eval, log_metrics"),
        Trackio=partial(_inside, "import trackio"),
        Aim=partial(_inside, "import aim"),
    )
    report(
        "Log one scalar, CPU until stored",
        3,
        **{n: partial(_one_scalar, n, True) for n in _LOGGERS},
    )
    stored = SQLiteStorage.query_project("logged", "SELECT count(*) AS n FROM metrics")["rows"]
    assert len(history("completed", runs_dir="logged")) == len(history("x/")) == stored[0]["n"]
    assert sum(map(_points_in_aim, aim.Repo("aim").list_all_runs())) == stored[0]["n"]
    report(
        "Log one scalar, the call alone", 3, **{n: partial(_one_scalar, n, False) for n in _LOGGERS}
    )

    def added(*words: object) -> float:
        return timed(partial(process, *words))() - timed(partial(process, "empty.py"))()

    Path("empty.py").touch()
    theirs = f"import trackio; trackio.init({PROJECT!r}); trackio.finish()"
    report(
        "What `tfruns train` adds",
        9,
        partial(added, *_TRAIN, store, "empty.py"),
        Trackio=partial(added, "-c", theirs),
        Aim=partial(added, "-c", "; ".join(_LOGGERS["Aim"][::2])),
    )
