"""What tracking costs whole scripts: python -m benchmarks.scripts [reading|printing|writing|images]

Each script runs by turns under plain Python and under `tfruns train`, in a store that has a run
already. Times are from the start of the command to its end. `images` needs PyTorch and Linux.
"""

import compileall
import contextlib
import json
import os
import pty
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import tfruns_py

TFRUNS = ("-m", "tfruns_py")
BOTH = (*TFRUNS, "train", "script.py"), ("script.py",)
FILES, MEGABYTES, ROUNDS = 50_000, 100, 15
#: What `tfruns train` may add to any script, before its share of that script's time is counted.
FIXED_SECONDS = 0.3
READING = f"""
import json, time
start = time.perf_counter()
for n in range({FILES}):
    with open(f"data/{{n}}.json") as file:
        json.load(file)
print("took", time.perf_counter() - start)
"""
#: Each is 100 bytes long, with its end.
LINES = {
    "text": "'the quick brown fox jumps over the lazy dog. ' * 2 + 'and so on'",
    "numbered text": "f'sample {n:7}: read {n:07}.jpg, {n % 97} boxes, at {n / 7:.3f}'.ljust(99)",
    "metrics": "f'step {n:7}: train loss {1 / (n + 1):.8f}, accuracy {n / 1e6:.6f}'.ljust(99)",
}
WRITING = """
import sys, time
N = 0
start = time.perf_counter()
with open(f"{sys.argv[1]}/labels.cache", "w") as file:
    file.write("labels")
print("took", time.perf_counter() - start)
"""


class Cost(NamedTuple):
    seconds: float
    #: Of all its processes together.
    cpu: float
    #: Of the largest one.
    megabytes: float
    #: What the script has printed after `took`.
    inside: float


def cost(*words: str, in_terminal: bool = False) -> Cost:
    """Its output is read as fast as it comes, from a pipe or a pseudo-terminal."""
    reader, writer = pty.openpty() if in_terminal else os.pipe()
    start, last = time.perf_counter(), b""
    child = subprocess.Popen([sys.executable, *words], stdout=writer, stderr=writer)
    os.close(writer)
    with contextlib.suppress(OSError), open(reader, "rb", buffering=0) as output:
        while data := output.read(2**20):
            last = last[-2000:] + data[-2000:]
    _, child.returncode, used = os.wait4(child.pid, 0)
    seconds, took = time.perf_counter() - start, re.search(rb"took (\S+)", last)
    assert child.returncode == 0, last.decode()
    cpu = used.ru_utime + used.ru_stime
    return Cost(seconds, cpu, used.ru_maxrss / 1000, float(took[1]) if took else 0)


def by_turns(repeats: int, *commands: tuple[str, ...], in_terminal: bool = False) -> list[Cost]:
    """Each command's median costs."""
    rounds = [[cost(*words, in_terminal=in_terminal) for words in commands] for _ in range(repeats)]
    return [
        Cost(*map(statistics.median, zip(*own, strict=True))) for own in zip(*rounds, strict=True)
    ]


def with_and_without(script: str, repeats: int) -> list[Cost]:
    Path("script.py").write_text(script)
    return by_turns(repeats, *BOTH)


def say(work: str, ours: float, plain: float, more: str = "") -> None:
    print(f"{work:<46}{ours:6.2f} s against {plain:5.2f} s: {ours / plain:5.2f}x{more}", flush=True)


def many_files(folder: str, ending: str) -> None:
    Path(folder).mkdir()
    for n in range(FILES):
        boxes = [[n, 20, 30, 40]] * 3
        Path(folder, f"{n}{ending}").write_text(json.dumps({"id": n, "boxes": boxes}))


def reading() -> None:
    many_files("data", ".json")
    for when, repeats in {"the first time": 1, "again": 9}.items():
        ours, plain = with_and_without(READING, repeats)
        say(
            f"Reading JSON files, {when}", ours.seconds, plain.seconds, f", {ours.megabytes:.0f} MB"
        )
    say("The script's own loop", ours.inside, plain.inside)


def printing() -> None:
    """We leave a pipe unbuffered, as `python -u` does, so that a kill loses nothing."""
    for kind, line in LINES.items():
        Path("script.py").write_text(f"for n in range({MEGABYTES * 10**4}):\n    print({line})")
        repeats = 1 if kind == "metrics" else 5
        ours, plain, unbuffered = by_turns(repeats, *BOTH, ("-u", "script.py"))
        more = f", {ours.seconds / unbuffered.seconds:.2f}x `python -u`, {ours.megabytes:.0f} MB"
        say(f"Printing {kind} to a pipe", ours.seconds, plain.seconds, more)
        ours, plain = by_turns(min(repeats, 3), *BOTH, in_terminal=True)
        say(f"Printing {kind} to a terminal", ours.seconds, plain.seconds)


def writing() -> None:
    Path("empty").mkdir()
    Path("write.py").write_text(WRITING)
    sweep = (*TFRUNS, "tune", "--grid", "N=1", "write.py")
    many_files("large", ".jpg")
    empty, large = by_turns(5, (*sweep, "empty"), (*sweep, "large"))
    more = f", of which the write takes {large.inside:.2f} s, {large.megabytes:.0f} MB"
    say("A sweep's run writes into a large folder", large.seconds, empty.seconds, more)


def images() -> None:
    """A machine's speed wavers by far more than 1%, so for CPU time the two share one core."""
    shutil.copy(Path(__file__).with_name("image_model.py"), "script.py")
    rounds = [[cost(*words) for words in BOTH] for _ in range(ROUNDS + 1)][1:]
    plain = statistics.median(plain.seconds for _, plain in rounds)
    print(f"An image model takes {plain:.1f} s under plain Python.")
    beyond("It ends later by", [ours.seconds - plain.seconds for ours, plain in rounds], plain)
    outside = [[each.seconds - each.inside for each in pair] for pair in rounds]
    beyond("Of that, before and after its own lines", [a - b for a, b in outside], plain)

    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    with ThreadPoolExecutor() as pool:
        rounds = [list(pool.map(lambda words: cost(*words), BOTH)) for _ in range(ROUNDS // 2)]
    os.sched_setaffinity(0, cores)
    plain = statistics.median(plain.cpu for _, plain in rounds)
    beyond("CPU time is more by", [ours.cpu - plain.cpu for ours, plain in rounds], plain)


def beyond(what: str, extras: list[float], plain: float) -> None:
    low, extra, high = statistics.quantiles(extras)
    share = f"{(extra - FIXED_SECONDS) / plain:+.1%} beyond {FIXED_SECONDS} s"
    print(f"{what:<46}{extra:6.2f} s (quartiles {low:.2f} and {high:.2f}): {share}", flush=True)


if __name__ == "__main__":
    compileall.compile_dir(tfruns_py.__path__[0], quiet=1)  # as pip does on an install
    os.environ.pop("PYTHONUNBUFFERED", None)
    os.environ["PYTHONPATH"] = str(Path(tfruns_py.__path__[0]).parent)
    for measure in (reading, printing, writing, images):
        if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder:
                (project := Path(folder, "home", "project")).mkdir(parents=True)
                os.environ["XDG_CACHE_HOME"] = os.path.join(folder, "cache")
                with contextlib.chdir(project):
                    with_and_without("", 1)
                    measure()
