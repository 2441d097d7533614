"""The source of a search's flags. Optuna chooses them, and prunes runs by their live curves.

The study is in memory, and is rebuilt from the runs. It always maximizes, so values to minimize are
negated.
"""

import contextlib
import math
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from tfruns_py.common import OWN_STUDY
from tfruns_py.display import notice
from tfruns_py.errors import QueryError
from tfruns_py.query import Run, chosen_curves, spell
from tfruns_py.rundir import StopRequest, ask_to_stop
from tfruns_py.sweep.combinations import Point
from tfruns_py.sweep.loop import Trial, first_results
from tfruns_py.sweep.ranges import Range
from tfruns_py.sweep.search import Search

#: How many runs must complete before any is pruned, or before an unknown name stops the search.
_ENOUGH_RUNS = 3
#: After how many points curves are compared: 2, 3, 4, 6, 8, 12 and so on.
_CHECKS = [count << doublings for doublings in range(40) for count in (2, 3)]
#: No run is pruned before it has this fraction of the longest completed run's points.
_WARM_UP = 0.1
_GRACE_SECONDS = 5
#: The fraction of a core that reading one run's curves may use, however long they grow.
_READING_SHARE = 0.02
_MOST_CATEGORIES = 1000


@dataclass
class _OpenTrial:
    """A trial whose run has not ended."""

    trial: Any  # Optuna's
    checks_done: int = 0
    next_look: float = 0


class StudiedFlags:
    """A `FlagSource` that learns from each run's result, and stops the runs that fall behind."""

    def __init__(self, search: Search) -> None:
        self.size, self._search = search.size, search
        goal = search.objective
        self.goal: Sequence[Any] = (spell(goal.column), goal.sign) if goal else ()
        self._chance = random.Random(search.seed + len(search.earlier))
        at_random = len(search.earlier) + len(search.first)
        sampler = optuna.samplers.TPESampler(
            seed=self._chance.getrandbits(32), n_startup_trials=at_random
        )
        pruner = optuna.pruners.MedianPruner(_ENOUGH_RUNS)
        with _quiet():
            self._study = optuna.create_study(
                study_name=OWN_STUDY, direction="maximize", sampler=sampler, pruner=pruner
            )
        self._axes = {str(n): _distribution(v) for n, (_, v) in enumerate(search.space.axes)}
        self._tried, self._runs = set(search.earlier), list[Run]()
        self._open: dict[int, _OpenTrial] = {}
        self._asked = self._longest = 0
        self._best: float | None = None
        self._has_names = self._is_mistaken = False
        for point, run in search.earlier.items():
            self._learn(_OpenTrial(self._trial_at(point)), run)

    @property
    def standing(self) -> str:
        goal, best = self._search.objective, self._best
        return f"best {goal.show(best * goal.sign)}" if goal and best is not None else ""

    def ask(self) -> Trial | None:
        number, first, space = self._asked, self._search.first, self._search.space
        if number == self.size or self._is_mistaken:
            return None
        trial = self._trial_at(first[number]) if number < len(first) else self._new_trial()
        point = self._point_of(trial)
        self._tried.add(point)
        self._open[number], self._asked = _OpenTrial(trial), number + 1
        flags = space.flags_at(point)
        return Trial(number, flags, space.label(flags))

    def watch(self, trial: Trial, run_dir: Path) -> None:
        state, curve = self._open[trial.number], self._search.curve
        if not curve or not self._longest or time.monotonic() < state.next_look:
            return
        began, bests = time.thread_time(), self._report(state, run_dir)
        state.next_look = time.monotonic() + (time.thread_time() - began) / _READING_SHARE
        count = _CHECKS[state.checks_done - 1]
        # A run with a full-length curve may be testing or saving its model, so let it finish.
        is_midway = _WARM_UP * self._longest <= count and len(bests) < self._longest
        if state.checks_done and is_midway and state.trial.should_prune():
            best = curve.show(float(bests[count - 1]) * curve.sign)
            why = f"{best} in {count:,} points is behind the median."
            with contextlib.suppress(OSError):
                ask_to_stop(run_dir, StopRequest("pruned", why, _GRACE_SECONDS))
                state.next_look = math.inf

    def tell(self, trial: Trial, run: Run | None) -> str:
        state, goal = self._open.pop(trial.number), self._search.objective
        if run is None:
            self._study.tell(state.trial, state=TrialState.FAIL)
            return ""
        score = self._learn(state, run)
        if not goal:
            return first_results(run)
        return f"no {goal.column.text}" if score is None else goal.show(score * goal.sign)

    def _trial_at(self, point: Point) -> Any:
        self._study.enqueue_trial(dict(zip(self._axes, point, strict=True)))
        return self._study.ask(self._axes)

    def _new_trial(self) -> Any:
        """The trial that Optuna chooses, or a random one if Optuna's point has been tried."""
        if self._point_of(trial := self._study.ask(self._axes)) not in self._tried:
            return trial
        self._study.tell(trial, state=TrialState.FAIL)
        return self._trial_at(self._search.space.draw(self._chance, self._tried))

    def _point_of(self, trial: Any) -> Point:
        return tuple(trial.params[name] for name in self._axes)

    def _learn(self, state: _OpenTrial, run: Run) -> float | None:
        """Tell Optuna how a run ended, and return its score.

        A run with no score is reported as pruned, so that Optuna avoids its flags. Optuna would
        ignore a failed trial.
        """
        score = self._search.score(run)
        is_sound = score is not None if self._search.objective else run.status == "completed"
        bests = self._report(state, run.run_dir) if is_sound or run.status == "pruned" else []
        if is_sound:
            self._study.tell(state.trial, score or 0)
            self._longest = max(self._longest, len(bests))
            self._best = max((s for s in (self._best, score) if s is not None), default=None)
        else:
            self._study.tell(state.trial, state=TrialState.PRUNED)
        if run.status == "completed" and not self._has_names:
            self._check_names(run)
        return score

    def _check_names(self, run: Run) -> None:
        """Stop the search if several runs lack the objective or curve. One may just have quit."""
        self._runs.append(run)
        mistake = self._search.mistake(self._runs)
        self._has_names = not mistake
        self._is_mistaken = bool(mistake) and len(self._runs) >= _ENOUGH_RUNS
        if mistake and len(self._runs) == 1:
            notice(f"{mistake} The search stops if that holds for {_ENOUGH_RUNS} runs.")

    def _report(self, state: _OpenTrial, run_dir: Path) -> Any:
        """Report a curve's new checks to Optuna. Returns its best value so far at each point."""
        values = np.array([])
        with contextlib.suppress(QueryError, OSError):
            if curve := self._search.curve:
                for found in chosen_curves([run_dir], curve.column)[run_dir].values():
                    values = np.array(found.values) * curve.sign
        bests = np.fmax.accumulate(np.where(np.isfinite(values), values, np.nan))
        while (count := _CHECKS[state.checks_done]) <= len(bests):
            state.trial.report(bests[count - 1], count)
            state.checks_done += 1
        return bests


def _distribution(values: Sequence[Any] | Range) -> Any:
    """Optuna's distribution for an axis. For a list it picks an index, so any value type works."""
    if isinstance(values, Range):
        kind = IntDistribution if values.is_whole else FloatDistribution
        return kind(values.low, values.high, log=values.is_log)
    if isinstance(values, range) or len(values) > _MOST_CATEGORIES:
        return IntDistribution(0, len(values) - 1)
    return CategoricalDistribution(range(len(values)))


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    yield
    optuna.logging.set_verbosity(level)
