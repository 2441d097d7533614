"""Switches capture on in a process, dispatches Python's audit events, and saves the environment."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tfruns_py.common import INSTALLED, learn_environment, learn_variable, mask_command, replacing
from tfruns_py.tracking.capture.files import FILE_HANDLERS, WRITING, save_source
from tfruns_py.tracking.capture.hooks import install_hooks
from tfruns_py.tracking.capture.touched import touched_by
from tfruns_py.tracking.flags.no_parser import track_assignments, track_constants
from tfruns_py.tracking.ownership import is_own, is_script, is_worker
from tfruns_py.tracking.recorder import Recorder, current


class _Busy(threading.local):
    now = False


_busy = _Busy()
_installing = threading.Lock()
_workspace_handlers: dict[str, Callable[..., object]] = {}
_watched: set[str] = set()
#: Path prefixes of installed code, and `<` for code without a file. Such code is not recorded.
_libraries: tuple[str, ...] = ()
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
_STANDARD_LIBRARY = "<frozen ", os.path.join(os.path.dirname(os.__file__), "")

_METADATA_FOLDER = re.compile(r"([^-]+)-([^-]+)(-.*)?\.(dist|egg)-info")


def start_capture(run: Recorder) -> None:
    global _libraries
    _libraries = "<", *INSTALLED, *_package_folders(run)
    # A shell script may have given this process secrets that the launcher has not seen.
    learn_environment()
    run.follow_rename()
    mask_command(getattr(sys, "argv", []))
    if run.workspace:
        if run.request.is_block:
            leave = run.workspace.enter_block()
            run.at_exit(lambda _: leave())
        _workspace_handlers.update(run.workspace.audit_handlers())
    _watched.update(_HANDLERS, _workspace_handlers)
    if run.request.capture or run.workspace:
        with _installing:  # blocks may begin in several threads at once
            _install()
    if run.captures("environment"):
        run.at_exit(_save_environment_at_exit)


def _package_folders(run: Recorder) -> list[str]:
    """The site-packages folders on `sys.path`, except any that holds the project or the script."""
    own = os.path.join(run.request.project, ""), run.request.script or ""
    sites = (os.path.join(e, "") for e in sys.path if os.path.basename(e) in _PACKAGE_FOLDERS)
    return [site for site in sites if not any(path.startswith(site) for path in own)]


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """Ignore this thread's file access, for a launcher that shares its process with a script."""
    was, _busy.now = _busy.now, True
    try:
        yield
    finally:
        _busy.now = was


@functools.cache
def _install() -> None:
    """Install the hooks for the life of the process. Outside a run they let all calls pass."""
    install_hooks()
    sys.addaudithook(_audit)


def _audit(event: str, details: tuple[Any, ...]) -> None:
    """The audit hook. Importing PyTorch calls it some 200,000 times, so it returns early."""
    if event not in _watched or _busy.now:
        return
    if event == "open":
        path = details[0]
        if type(path) is str and not details[2] & WRITING:
            if path.startswith(_libraries) and path.endswith((".py", ".pyc")):
                return
            if (run := current()) and touched_by(run).knows(path):
                return
    elif event == "exec":
        file = getattr(details[0], "co_filename", "<")
        if file.startswith(_libraries) and file != _main_file():
            return
    elif event == "compile":
        caller = sys._getframe().f_back
        file = caller.f_code.co_filename if caller else ""
        if file.startswith(_STANDARD_LIBRARY) and "-packages" not in file:  # conda nests packages
            return
    if run := current():
        _handle(run.whole, event, details)  # files and source go to the whole run


def _handle(run: Recorder, event: str, details: tuple[Any, ...]) -> None:
    _busy.now = True  # what a handler opens and imports raises events too
    try:
        if run.workspace and run.workspace.is_at_work():
            return
        if run.workspace and event in _workspace_handlers:
            _workspace_handlers[event](*details)
        for handle in _HANDLERS.get(event, ()):
            handle(run, *details)
    except Exception as error:  # noqa: BLE001 - as in `guard`, which is too slow for here
        run.fault("a file", error)
    finally:
        _busy.now = False


def _main_file() -> str | None:
    return getattr(sys.modules.get("__main__"), "__file__", None)


def _before_running(run: Recorder, code: Any) -> None:
    if getattr(code, "co_name", "") != "<module>":
        return
    if code.co_filename == _main_file() and run.request.script is None and run.captures("flags"):
        track_assignments(run, code.co_filename)
    if not is_own(run, code.co_filename):
        if run.captures("files"):  # code from outside the project, unless it is installed
            touched_by(run).read(code.co_filename)
        return
    save_source(run, code.co_filename)
    if is_script(run, code.co_filename) and not is_worker():
        _save_environment(run)
    if run.captures("flags") and is_script(run, code.co_filename):
        track_constants(run, code)


def _variable_set(run: Recorder, name: Any, value: Any) -> None:
    learn_variable(os.fsdecode(name), os.fsdecode(value))


_HANDLERS: dict[str, list[Callable[..., None]]] = {
    **FILE_HANDLERS,
    "exec": [_before_running],
    "os.putenv": [_variable_set],
}


# The script's environment: the Python version, the packages and the peak memory


def _save_environment(run: Recorder) -> None:
    if run.captures("environment"):
        installed = _installed(sys.path)
        found = {
            "python": sys.version.split()[0],
            "packages": {name: version for name, (version, _) in installed.items()},
            "origins": {n: url for n, (_, at) in installed.items() if (url := _origin(at))},
        }
        with replacing(run.paths.environment) as draft:
            draft.write_text(json.dumps(found, indent=2) + "\n")


def _save_environment_at_exit(run: Recorder) -> None:
    if not run.paths.environment.exists():  # no script ran, as with an installed command
        _save_environment(run)
    with contextlib.suppress(OSError):
        # Not `getrusage`, which on Linux starts from the size of the process that launched us.
        if peak := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text()):
            run.note("memory", {"peak": int(peak[1]) * 1024})


def packages_in(search_path: list[str]) -> dict[str, str]:
    return {name: version for name, (version, _) in _installed(search_path).items()}


def _installed(search_path: list[str]) -> dict[str, tuple[str, str]]:
    """Each package's version and metadata folder. For speed, only the folder names are read."""
    found: dict[str, tuple[str, str]] = {}
    for folder in filter(os.path.isabs, search_path):
        with contextlib.suppress(OSError):
            for match in filter(None, map(_METADATA_FOLDER.fullmatch, os.listdir(folder))):
                name = re.sub(r"[_.]+", "-", match[1]).lower()
                found.setdefault(name, (match[2], f"{folder}/{match[0]}"))
    return dict(sorted(found.items()))


def _origin(metadata: str) -> str | None:
    """The URL that a package was installed from, or None if it came from an index or from conda."""
    if not os.access(f"{metadata}/direct_url.json", os.R_OK):
        return None
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        said = json.loads(Path(metadata, "direct_url.json").read_bytes())
        url = re.sub(r"(?<=://)(?!git@)[^/]*@|\?.*", "", said["url"])  # either may hold a secret
        if vcs := said.get("vcs_info"):
            url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
        url += f"#subdirectory={said['subdirectory']}" if "subdirectory" in said else ""
        installer = Path(metadata, "INSTALLER")
        return None if installer.exists() and b"conda" in installer.read_bytes() else url
    return None
