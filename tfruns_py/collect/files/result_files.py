"""Records the numbers in a run's `metrics.json` and `*_results.json` files as its results."""

import filecmp
import json
import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from tfruns_py.common import META, RunPaths, flatten, number
from tfruns_py.errors import TfrunsError
from tfruns_py.rundir import read_evaluations
from tfruns_py.tracking import RESULT_FILE, Recorder, result_name

MOST_BYTES, MOST_FILES, MOST_NUMBERS = 10**6, 20, 500
#: Results from other files get the file's name as a prefix, as `train_` for `train_results.json`.
_FINAL = ("metrics", "all", "eval", "final", "test")


def note_file_results(paths: RunPaths, is_own: Callable[[Path], bool] = bool) -> list[str]:
    """Record the numbers in the run's result files. Returns a message for each file refused."""
    of_evaluations = {Path(name) for each in read_evaluations(paths) for name in each.files}
    files = [f for f in _result_files(paths.root) if f not in of_evaluations and is_own(f)]
    found: dict[Path, dict[str, float]] = {}
    problems = []

    def is_copy(file: Path, other: Path) -> bool:
        """Whether `file` is a copy in a deeper folder, as other trackers make of artifacts."""
        # Files at the same depth may be two folds with equal scores.
        is_below = len(file.parts) > len(other.parts) and file.name == other.name
        return is_below and filecmp.cmp(paths.root / file, paths.root / other, shallow=False)

    for file in files[:MOST_FILES]:
        try:
            numbers = _numbers(paths.root / file)
            if not any(is_copy(file, other) for other in found):
                found[file] = numbers
        except (OSError, ValueError, OverflowError, RecursionError, TfrunsError) as error:
            problems.append(f"No results were taken from {file.as_posix()}: {error}.")
    if len(files) > MOST_FILES:
        problems.append(f"Only {MOST_FILES} of its {len(files):,} result files were read.")
    if found:
        recorder = Recorder(paths)
        with recorder.guard("the numbers in result files"):
            recorder.note("file_results", _told_apart(found))
    return problems


def _result_files(root: Path) -> list[Path]:
    """The result files' paths in the run, the least deep first."""
    files = []
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if name != META]
        chosen = [name for name in names if RESULT_FILE.fullmatch(name)]
        # Hugging Face merges each file into `all_results.json`, even those of earlier runs.
        if sum(name.endswith("_results.json") for name in chosen) > 1:
            chosen = [name for name in chosen if name != "all_results.json"]
        files += [Path(folder, name) for name in chosen]
    ordered = sorted(filter(Path.is_file, files), key=lambda file: (len(file.parts), file))
    return [file.relative_to(root) for file in ordered]


def _numbers(file: Path) -> dict[str, float]:
    if file.stat().st_size > MOST_BYTES:
        raise ValueError(f"it has more than {MOST_BYTES:,} bytes")
    content = json.loads(file.read_bytes())
    if not isinstance(content, dict):
        raise ValueError("it is not a JSON object")
    numbers = {name: number(v) for name, v in flatten(content).items() if type(v) in (int, float)}
    if len(numbers) > MOST_NUMBERS:
        raise ValueError(f"it has more than {MOST_NUMBERS} numbers")
    subject = _subject(file)
    return {
        result_name(name if subject in _FINAL or subject in name else f"{subject}_{name}"): value
        for name, value in numbers.items()
    }


def _subject(file: Path) -> str:
    return file.stem.removesuffix("_results")


def _told_apart(found: dict[Path, dict[str, float]]) -> dict[str, float]:
    """Merge the files' results. A name in several files gets a prefix, as in `fold1/acc`."""
    rivals: dict[str, list[Path]] = defaultdict(list)
    for file, numbers in found.items():
        for name in numbers:
            rivals[name].append(file)
    results = {}
    for name, files in rivals.items():
        above = Path(os.path.commonpath([file.parent for file in files]))
        for file in files:
            subject = [_subject(file)] if sum(f.parent == file.parent for f in files) > 1 else []
            below = file.parent.relative_to(above).parts
            results["/".join([*below, *subject, name])] = found[file][name]
    return results
