"""Hydra. A job's config and group choices are flags, and requested flags become overrides."""

from __future__ import annotations

import contextlib
import functools
import json
import re
import sys
from collections.abc import Mapping
from typing import Any

from tfruns_py.common import flatten, plain
from tfruns_py.display import notice
from tfruns_py.errors import FlagError
from tfruns_py.tracking.adapters.omegaconf import adopt, values_of, without_own_resolvers
from tfruns_py.tracking.capture.hooks import Arguments, Steps, hook
from tfruns_py.tracking.capture.inner_runs import begin_inner_run
from tfruns_py.tracking.flags.conversion import as_word, convert_like
from tfruns_py.tracking.flags.requested import refuse_the_rest, requested, take, take_additions
from tfruns_py.tracking.flags.used import watch
from tfruns_py.tracking.log import numbers_in
from tfruns_py.tracking.ownership import caller_is_own, takes_flags
from tfruns_py.tracking.recorder import Recorder, describe_error, status_of

_APP = "hydra._internal.hydra:Hydra"  # no public name sees the overrides before they are applied


@hook("flags", f"{_APP}.run", f"{_APP}.multirun", after="hydra")
def _override(run: Recorder, call: Arguments) -> None:
    try:
        if requested(run) and takes_flags(run):
            with without_own_resolvers():
                _add_requests(run, call)
    except FlagError as error:  # which Hydra would catch, and print with a traceback
        run.note("error", describe_error(error))
        notice(str(error))
        raise SystemExit(1) from None


def _add_requests(run: Recorder, call: Arguments) -> None:
    app, overrides = call["self"], list(call["overrides"])

    def compose(*more: str) -> Any:
        with contextlib.suppress(sys.modules["hydra.errors"].HydraException):  # Hydra reports it
            mode = sys.modules["hydra.types"].RunMode.MULTIRUN  # which allows sweeps
            return app.compose_config(call["config_name"], [*overrides, *more], mode)
        return None

    def add(name: str, text: str, sign: str = "") -> None:
        overrides[:] = [word for word in overrides if word.partition("=")[0].lstrip("+") != name]
        overrides.append(f"{sign}{name}={text}")

    groups = [group for group in app.list_all_config_groups() if not group.startswith("hydra")]
    signed = [name for name in flatten(requested(run)) if name.startswith(("+", "hydra."))]
    for name, given in take(run, [*groups, *signed], groups=()).items():
        is_choice = name in groups and not isinstance(given, (list, type(None)))
        add(name, as_word(given) if is_choice else _as_override(plain(given)))
        if name in groups and compose() is None:  # perhaps it is not in the defaults list
            word = overrides.pop()
            overrides.append(word if compose(f"+{word}") is None else f"+{word}")
    if (config := compose()) is not None:
        values = {n: v for n, v in values_of(config).items() if not n.startswith("hydra.")}
        for name, given in take(run, values.keys() - {*groups}, groups=()).items():
            add(name, _as_override(plain(convert_like(name, values[name], given))), "++")
        for name, given in take_additions(run, values).items():
            add(name, _as_override(plain(given)), "++")
        refuse_the_rest(run, has_config=True)
    else:  # its defaults list may need a resolver, so only Hydra can check the names
        for name, given in take(run, flatten(requested(run)).keys() - run.taken).items():
            add(name, _as_override(plain(given)))
    call["overrides"] = overrides


@hook("flags", "hydra.core.utils:run_job")
def _job(run: Recorder, call: Arguments) -> None:
    task, settings = call["task_function"], call["config"].hydra
    is_one_of_many = call["job_subdir_key"] is not None
    if not (is_one_of_many or takes_flags(run)):
        return
    run.whole.memory["hydra"] = True
    choices = {g: c for g, c in settings.runtime.choices.items() if not g.startswith("hydra/")}

    @functools.wraps(task)
    def tracked(config: Any) -> Any:
        job, inner = run, None
        with run.guard("Hydra's config"):
            if is_one_of_many:
                name = f"job {settings.job.num}"
                job = inner = begin_inner_run(run, "hydra", name=name, is_certain=True)
            values = values_of(config)
            job.note_flags({**choices, **values})
            watch(job, lambda: values_of(config), values, config)
        try:
            result = task(config)
        except BaseException as error:
            with run.guard("the error"):
                if isinstance(error, Exception):  # Hydra catches it, so we would not see it
                    run.whole.note("error", describe_error(error))
                if inner:
                    inner.end(status_of(error), error)
            raise
        with run.guard("what the task returned"):
            job.first_point()
            job.note("evaluation", _results(result))
            if inner:
                inner.end()
        return result

    call["task_function"] = tracked


@hook("flags", "hydra:compose")
def _composed(run: Recorder, call: Arguments) -> Steps:
    config = yield
    if "hydra" not in run.whole.memory and caller_is_own(run, "hydra"):
        adopt(run, config)


def _results(result: Any) -> dict[str, float]:
    if type(result).__name__ == "DictConfig":
        result = plain(result)
    if isinstance(result, (tuple, list)):
        result = {f"result_{index}": value for index, value in enumerate(result)}
    return numbers_in(result if isinstance(result, Mapping) else {"result": result})


def _as_override(value: Any) -> str:
    """A value in the syntax of Hydra's overrides."""
    if isinstance(value, list):
        return f"[{','.join(map(_as_override, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{_as_override(item)}' for key, item in value.items())}}}"
    if isinstance(value, str):  # a backslash escapes only where a quote follows
        escaped = re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), value)
        return f"'{escaped}'"
    return json.dumps(value).replace("Infinity", "inf")
