"""Fire. The flags are the parameters of each function that it calls, and of each class it makes.

Private functions are hooked, since no public one runs between Fire's parsing and its call.
"""

from __future__ import annotations

import inspect
import sys
from typing import Any

from tfruns_py.common import Untyped, flatten, plain
from tfruns_py.tracking.capture.hooks import Arguments, Steps, hook
from tfruns_py.tracking.flags.conversion import Keys, is_none
from tfruns_py.tracking.flags.requested import refuse_the_rest, requested, take
from tfruns_py.tracking.flags.used import watch_parameters
from tfruns_py.tracking.ownership import caller_is_own
from tfruns_py.tracking.recorder import Recorder


@hook("flags", "fire.core:_MakeParseFn")
def _next_call(run: Recorder, call: Arguments) -> None:
    run.memory["fire"] = call["fn"] if caller_is_own(run, "fire") else None


@hook("flags", "fire.core:_ParseArgs")
def _parse(run: Recorder, call: Arguments) -> Steps:
    if (function := run.memory.pop("fire", None)) is None:
        return
    spec = sys.modules["fire"].inspectutils.GetFullArgSpec(function)
    named = [*spec.args, *spec.kwonlyargs]
    used = {*named, *run.taken}
    others = [n for n in flatten(requested(run)) if n.partition(".")[0] not in used]
    given = take(run, [*named, *call["kwargs"], *(others if spec.varkw else ())])
    by_position = len(call["remaining_args"]) * call["metadata"]["ACCEPTS_POSITIONAL_ARGS"]
    untyped = [name for name in spec.args if name not in call["kwargs"]][by_position:]
    for name in given.keys() & untyped & {*spec.args[: call["num_required_args"]]}:
        call["kwargs"][name] = "None"  # so that Fire does not report it as missing

    positional, keywords, remaining, _ = yield
    typed = {**spec.kwonlydefaults, **dict(zip(spec.args, positional)), **keywords}
    changes = run.as_first_run({n: v for n, v in typed.items() if type(v) is not list})
    changes |= {name: _value(value, typed.get(name)) for name, value in given.items()}
    positional[:] = [changes.get(name, typed[name]) for name in spec.args]
    keywords.update({name: value for name, value in changes.items() if name not in spec.args})
    if (spec.varargs or not remaining) and "-" not in sys.argv:  # or another call follows
        refuse_the_rest(run)
    run.note_flags(flags := typed | changes)
    body = function.__init__ if inspect.isclass(function) else function
    if hasattr(inspect.unwrap(body), "__code__"):
        watch_parameters(run, body, flags)


def _value(given: Any, now: Any) -> Any:
    """Convert a value as Fire would, except that `false` becomes a bool and not a string."""
    if isinstance(given, Keys):
        return given.set_in(now)
    if isinstance(plain(given), bool) and not isinstance(now, str):
        return plain(given)
    if isinstance(given, Untyped) and not is_none(given, now):
        return sys.modules["fire"].parser.DefaultParseValue(given.text)
    if plain(given) == plain(now) and type(now) not in (bool, int, float):
        return now  # the request is the recorded form of the current value
    return tuple(plain(given)) if (type(now), type(given)) == (tuple, list) else plain(given)
