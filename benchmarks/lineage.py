"""What it costs to record what a run reads: python -m benchmarks.lineage."""

import contextlib
import os
import shutil
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

from benchmarks.timing import process
from tfruns_py import ls_runs, stale_runs, summarize_runs, train
from tfruns_py.lineage import Hasher

FOLDERS, FILES, GIGABYTES, RUNS = 1000, 1000, 10, 10_000
OPENS = """
import random, time
names = [f"data/{n % 10}/{n // 10}.jpg" for n in range(10_000)]
times = []
for _ in range(30):
    random.shuffle(names)
    start = time.perf_counter()
    for name in names:
        open(name, "rb").close()
    times.append((time.perf_counter() - start) / len(names))
print(min(times))
"""
MILLION = f"""
import os, re
for n in range({FOLDERS * FILES}):
    n = n * 7919 % {FOLDERS * FILES}
    open(f"data/{{n // {FILES}}}/{{n % {FILES}}}.jpg", "rb").close()
peak = lambda pid: re.search(r"VmHWM:\\s*(\\d+)", open(f"/proc/{{pid}}/status").read())[1]
print(peak("self"), peak(os.getppid()))
"""


def tracked(*words: str) -> str:
    return process("-m", "tfruns_py", "train", "--no-capture", "output", *words)


def opens() -> None:
    Path("opens.py").write_text(OPENS)
    pairs = [(float(process("opens.py")), float(tracked("opens.py"))) for _ in range(5)]
    plain = statistics.median(plain for plain, _ in pairs)
    extra = statistics.median(ours - plain for plain, ours in pairs)
    print(f"An open takes {plain * 1e6:.1f} µs, and {extra * 1e6:.1f} µs more under tfruns.")


def million() -> None:
    Path("million.py").write_text(MILLION)
    without, seen = (
        sum(map(int, tracked(*words, "million.py").split()))
        for words in (["--no-capture", "files"], [])
    )
    [record] = Path(ls_runs(latest_n=1).run_dir.item()).glob("tfruns.d/lineage.*")
    inputs = ls_runs(latest_n=1).prop_files_read.item()
    print(f"A million files add {(seen - without) / 1000:.1f} MB to the script and its launcher.")
    print(f"They are the inputs {inputs}, in a record of {record.stat().st_size} bytes.")


def large_file() -> None:
    with open("large.bin", "wb") as file:
        file.truncate(GIGABYTES * 10**9)
    Path("large.py").write_text("open('large.bin')")
    for turn in ("first", "second"):
        with patch.object(Hasher, "_hash", autospec=True, side_effect=Hasher._hash) as hashing:
            start = time.perf_counter()
            train("large.py", echo=False)
        spent, parts = time.perf_counter() - start, hashing.call_count
        print(f"The {turn} run on {GIGABYTES} GB takes {spent:.1f} s, and hashes {parts} parts.")


def many_runs() -> None:
    names = [f"{name}.csv" for name in "abcde"]
    for name in names:
        Path(name).write_bytes(os.urandom(10**6))
    source = f"from tfruns_py import *; flags(seed=0); log_eval(acc=1); list(map(open, {names}))"
    Path("fit.py").write_text(source)
    first = train("fit.py", runs_dir="many").run_dir
    for number in range(RUNS - 1):
        shutil.copytree(first, f"{first}{number}")
    ls_runs(runs_dir="many")
    Path("a.csv").write_bytes(os.urandom(10**6))
    with patch.object(Hasher, "of_file", autospec=True, side_effect=Hasher.of_file) as looking:
        start = time.perf_counter()
        count = len(stale_runs(runs_dir="many"))
    looks = Counter(call.args[1].name for call in looking.call_args_list)
    print(f"{count:,} stale runs in {time.perf_counter() - start:.1f} s. Hashed: {dict(looks)}")
    start = time.perf_counter()
    summarize_runs(ls_runs(runs_dir="many"))
    print(f"Their means take {time.perf_counter() - start:.1f} s.")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["XDG_CACHE_HOME"] = os.path.join(folder, ".cache")
        for number in range(FOLDERS):
            (images := Path("data", str(number))).mkdir(parents=True)
            (first := images / "0.jpg").write_text(str(number))
            for name in range(1, FILES):
                os.link(first, images / f"{name}.jpg")
        for measure in (opens, million, large_file, many_runs):
            measure()


if __name__ == "__main__":
    main()
