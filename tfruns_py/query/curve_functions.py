"""`at`, `argmin`, `argmax` and `mean`: the numbers that need a curve's points."""

import math
import statistics
from collections.abc import Callable

from tfruns_py.query.language.expressions import Formula
from tfruns_py.query.language.resolving import Known
from tfruns_py.rundir import Curve, as_meant


def of_curves(formula: Formula, points: Callable[[Known], Curve | None]) -> float | None:
    """The formula's value for one run, whose curves `points` gives. A NaN is None."""
    subject, *more = formula.operands
    if not (curve := points(subject)):
        return None
    if formula.function in ("argmin", "argmax"):
        return _step_of(curve, formula.function.removeprefix("arg"))
    if formula.function == "mean":
        last = curve.values[-more[0] :] if more else curve.values
        value = statistics.mean(as_meant(value, curve.is_float32) for value in last)
    elif isinstance(step := more[0], Known):
        value = _at(curve, _step_of(points(step) or Curve(), step.part))
    else:
        value = _at(curve, step if step <= max(curve.steps) else None)
    return None if math.isnan(value) else value


def _step_of(curve: Curve, extreme: str) -> int | None:
    """The step of the first point that has the curve's `min` or `max`."""
    numbers = [value for value in curve.values if not math.isnan(value)]
    if not numbers:
        return None
    return curve.steps[curve.values.index(min(numbers) if extreme == "min" else max(numbers))]


def _at(curve: Curve, step: float | None) -> float:
    """The value at the greatest step up to `step`: the one logged last, if there are several."""
    points = ((s, place) for place, s in enumerate(curve.steps) if step is not None and s <= step)
    found = max(points, default=None)
    return as_meant(curve.values[found[1]], curve.is_float32) if found else math.nan
