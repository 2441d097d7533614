"""What tracking costs a training script."""

import re
from functools import partial
from pathlib import Path

from benchmarks.peers.loading import PROJECT
from benchmarks.timing import process, report, timed

_STOPWATCH = """
import time
{}
began = time.perf_counter()
{}
print("took", (time.perf_counter() - began) / {})
"""
_TRAIN = ("-m", "tfruns_py", "train", "--runs-dir")
_CALLS = 20_000


def _inside(setup: str, work: str, count: int = 1, *launcher: object) -> float:
    """Timed in a process of its own."""
    Path("timed.py").write_text(_STOPWATCH.format(setup, work, count))
    return float(re.search(r"took (\S+)", process(*launcher, "timed.py"))[1])


def measure(store: Path) -> None:
    report(
        "Import, in a training script",
        9,
        partial(_inside, "", "from tfruns_py import flags, log_eval, log_metrics"),
        Trackio=partial(_inside, "", "import trackio"),
    )

    def loop(setup: str, call: str, *launcher: object) -> partial:
        return partial(_inside, setup, f"for n in range({_CALLS}): {call}", _CALLS, *launcher)

    report(
        "Log one scalar",
        3,
        loop(
            "from tfruns_py import log_metrics",
            "log_metrics(loss=n / 3, step=n)",
            *_TRAIN,
            "logged",
        ),
        Trackio=loop("import trackio; trackio.init('logged')", "trackio.log({'loss': n / 3}, n)"),
        tensorboardX=loop(
            "import tensorboardX; writer = tensorboardX.SummaryWriter()",
            "writer.add_scalar('loss', n / 3, n)",
        ),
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
    )
