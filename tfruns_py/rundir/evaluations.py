"""The results that later evaluations have added to a run.

Each evaluation's are in one small file, so they join the row all at once or not at all.
"""

import json
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from tfruns_py.common import EVALUATION, RunPaths
from tfruns_py.rundir.record import write_announced


@dataclass(frozen=True)
class Evaluation:
    #: The name of its own run directory, among the run's `evaluations`.
    id: str
    start: float
    command: list[str]
    #: The last, least and greatest value of each result column.
    results: dict[str, list[float]]
    properties: dict[str, object]
    #: The files that it has added to the run.
    files: list[str]


def save_evaluation(paths: RunPaths, evaluation: Evaluation) -> None:
    latest = max((int(file.name.split(".")[1]) for file in paths.in_meta(EVALUATION)), default=0)
    file = paths.evaluation(max(time.time_ns(), latest + 1), evaluation.id[-4:])  # clocks differ
    write_announced(paths, file, f"{json.dumps(asdict(evaluation), indent=2)}\n".encode())


def read_evaluations(paths: RunPaths, problems: list[str] | None = None) -> list[Evaluation]:
    """Oldest first. A sentence on each that is damaged is added to `problems`."""
    found = []
    for file in paths.in_meta(EVALUATION):
        try:
            saved = json.loads(file.read_bytes())
            results = {n: [*map(float, (a, b, c))] for n, (a, b, c) in saved["results"].items()}
            facts = Path(saved["id"]).name, float(saved["start"]), list(map(str, saved["command"]))
            found.append(Evaluation(*facts, results, {**saved["properties"]}, [*saved["files"]]))
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            if problems is not None:
                problems.append(f"{file.name} cannot be read: {error}.")
    return found
