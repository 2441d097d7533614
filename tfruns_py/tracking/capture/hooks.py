"""Hooks: the one mechanism by which we wrap a library's functions.

A hook receives the run and the call's arguments, which it may change. If it yields, the library's
function runs at the `yield`, which returns the result. If a hook fails, the user gets one warning
and the call goes ahead unchanged. Only a `FlagError` stops the script.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Generator
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, Optional

from tfruns_py.common import CAPTURE_KINDS
from tfruns_py.errors import FlagError
from tfruns_py.tracking.recorder import Recorder, current, print_without_traceback

#: A package or one of its modules, and the file in `adapters/` that hooks it.
ADAPTERS = {
    "absl": "absl",
    "argparse": "argparse",
    "click": "click",
    "cv2": "native_files",
    "datasets": "native_files",
    "fire": "fire",
    "h5py": "native_files",
    "hydra": "hydra",
    "json": "config_files",
    "jsonargparse": "jsonargparse",
    "keras": "keras",
    "lightgbm": "boosting",
    "lightning": "lightning",
    "lightning_fabric": "lightning",
    "mlflow": "mlflow",
    "omegaconf": "omegaconf",
    "optuna": "optuna",
    "os": "native_files",
    "pandas": "native_files",
    "polars": "native_files",
    "pyarrow": "native_files",
    "pytorch_lightning": "lightning",
    "ruamel": "config_files",
    "safetensors": "native_files",
    "subprocess": "native_files",
    "tensorboard": "tensorboard",
    "tensorboardX": "tensorboard",
    "tensorflow": "tensorflow",
    "toml": "config_files",
    "tomllib": "config_files",
    "torch": "pytorch",
    "torch.utils.tensorboard": "tensorboard",
    "transformers": "transformers",
    "transformers.hf_argparser": "hf_arguments",
    "typer": "click",
    "tyro": "tyro",
    "wandb": "wandb",
    "xgboost": "boosting",
    "yaml": "config_files",
}

Arguments = dict[str, Any]
Steps = Generator[None, Any, None]
Hook = Callable[[Recorder, Arguments], Optional[Steps]]


class _Target(NamedTuple):
    kind: str
    module: str
    path: str
    hook: Hook
    when: Callable[[Recorder], object] | None


_waiting: dict[str, list[_Target]] = {}


def hook(
    kind: str,
    *targets: str,
    after: str | None = None,
    when: Callable[[Recorder], object] | None = None,
) -> Callable[[Hook], Hook]:
    """Hook each target, given as `module:Class.method`, in the runs that capture `kind`.

    A target is patched when its module loads. `New|Old.method` takes the first name that exists,
    and a final `?` marks a function that newer versions have dropped. A private module may be
    renamed, and would then never load. So pass its package as `after`: the target is looked up when
    that loads, and the user is warned if it is gone. For a function that runs at every training
    step, pass `when`: if it returns false, the hook is skipped cheaply.
    """
    assert kind in CAPTURE_KINDS

    def register(function: Hook) -> Hook:
        for module, path in (target.split(":") for target in targets):
            found = _Target(kind, module, path, function, when)
            _waiting.setdefault(after or module, []).append(found)
        return function

    return register


def hook_method(kind: str, owner: object, name: str, function: Hook) -> None:
    """Hook one object's method, whatever its signature. The hook gets `args` and `kwargs`."""
    original = getattr(owner, name)

    def method(*args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs)

    target = _Target(kind, "", name, function, None)
    setattr(owner, name, _wrapped(method, target, f"the calls of {name}"))


def logs_a_point(*targets: str) -> None:
    """Hook a library's calls that log a point, so that the first one reads the flags again."""
    hook("flags", *targets, when=lambda run: run.waiting)(lambda run, _: run.first_point())


def install_hooks() -> None:
    """Hook the libraries that are loaded, and the others as they load."""
    sys.meta_path.insert(0, _Finder())
    for package in ADAPTERS.keys() & sys.modules.keys():
        _load_adapter(package)
    for name in [name for name in _waiting if sys.modules.get(name)]:
        _patch(name)


class _Finder:
    """An import hook that patches each hooked module as soon as it has loaded."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name in ADAPTERS:
            _load_adapter(name)
        if name not in _waiting:
            return None
        others = [each for each in sys.meta_path if each is not self and hasattr(each, "find_spec")]
        specs = (other.find_spec(name, path, target) for other in others)
        spec: Any = next(filter(None, specs), None)
        if spec and hasattr(spec.loader, "exec_module"):
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                _patch(name)

            spec.loader.exec_module = execute_and_patch
        return spec


def _load_adapter(package: str) -> None:
    import_module(f"tfruns_py.tracking.adapters.{ADAPTERS[package]}")


def _patch(module: str) -> None:
    package = module.partition(".")[0]
    what, replaced = f"everything from this version of {package}", {}
    for target in _waiting.pop(module, []):
        try:
            owner, name = _locate(target)
            original = getattr(owner, name)
            if original is object.__init__:  # a native class that does all its work in `__new__`
                original = _takes_anything
            setattr(owner, name, _wrapped(original, target, what))
            if not isinstance(owner, type):
                replaced[original] = getattr(owner, name)
        except Exception as error:  # noqa: BLE001 - an import must not fail because of us
            is_dropped = target.path.endswith("?") and isinstance(error, AttributeError)
            if not is_dropped and (run := current()) and run.captures(target.kind):
                run.fault(what, error)
    # Also replace the function's other names, in its package and in a notebook that imported it.
    kinds, prefixes = set(map(type, replaced)), (f"{package}.", "__main__.")
    for name, holder in list(sys.modules.items()) if replaced else ():
        if f"{name}.".startswith(prefixes):
            names = getattr(holder, "__dict__", {})
            names.update(
                {n: replaced[v] for n, v in names.items() if type(v) in kinds and v in replaced}
            )


def _takes_anything(self: object, *args: Any, **kwargs: Any) -> None:
    pass


def _locate(target: _Target) -> tuple[Any, str]:
    """The module or class that has a target, and the target's name there."""
    found: Any = sys.modules.get(target.module) or import_module(target.module)
    for spellings in (part.split("|") for part in target.path.rstrip("?").split(".")):
        owner, name = found, next((s for s in spellings if hasattr(found, s)), spellings[0])
        found = getattr(owner, name)
    return owner, name


def _wrapped(original: Callable[..., Any], target: _Target, what: str) -> Callable[..., Any]:
    signature = functools.cache(lambda: _signature(original))

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        run, steps = current(), None
        if run is None or (target.when and not target.when(run)) or not run.captures(target.kind):
            return original(*args, **kwargs)
        with _Guard(run, what):
            call = _bind(signature(), args, kwargs)
            if call:
                before = dict(call.arguments)
                steps = target.hook(run.whole if target.kind == "files" else run, call.arguments)
                if steps:
                    next(steps)
                if any(call.arguments[name] is not value for name, value in before.items()):
                    args, kwargs = call.args, call.kwargs
        try:
            result = original(*args, **kwargs)
            with _Guard(run, what):
                if steps:
                    steps.send(result)
            return result
        finally:
            if steps:
                steps.close()

    return wrapper


def _bind(signature: Any, args: Any, kwargs: Any) -> Any:
    """Bind a call's arguments to their names. None for a wrong call, which the library reports."""
    try:
        call = signature.bind(*args, **kwargs)
    except TypeError:
        return None
    call.apply_defaults()
    return call


def _signature(function: Callable[..., Any]) -> Any:
    import inspect

    try:
        return inspect.signature(function)
    except ValueError:  # a native function need not have one
        return inspect.signature(lambda *args, **kwargs: None)


class _Guard(NamedTuple):
    """Turns a hook's error into one warning. Only a `FlagError` gets through to the script."""

    run: Recorder
    what: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, FlagError):
            print_without_traceback(error)
            return False
        if isinstance(error, Exception) and not isinstance(error, StopIteration):
            self.run.fault(self.what, error)
        return isinstance(error, Exception)
