"""Lists and classifies a run's files, and reads its provenance (source, packages, hardware)."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tfruns_py.common import (
    EVENTS,
    META,
    Privacy,
    RunPaths,
    StrPath,
    learn_environment,
    secrets_in,
    with_masks,
)
from tfruns_py.rundir.curves.printed import printed_files, printed_folder
from tfruns_py.rundir.labels import read_labels
from tfruns_py.rundir.r_format import is_r_run
from tfruns_py.rundir.record import Record, load_record

_FOR_DASHBOARDS = re.compile(
    r"tfevents|tfdbg_events|hparams\.yaml$|projector_config|\.tsv$|sprite\.png$|plugins/profile/"
)
_RUN = RunPaths(Path())
#: Files that `disk_bytes` leaves out, since they still change after a run has ended.
_NOT_COUNTED = (
    *(f"{META}/{start}" for start in (".", "labels.")),
    *(f.as_posix() for f in (_RUN.job_log, _RUN.launcher_log, _RUN.manifest, _RUN.outlines)),
)
_LONGEST_SOURCE = 1_000_000
_MOST_SOURCE_FILES = 2000


def entries_of(run_dir: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield each file and symlink of a run, with its relative path. Symlinks are not followed."""
    folders = [(os.fspath(run_dir), "")]
    for folder, above in folders:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append((entry.path, f"{above}{entry.name}/"))
                else:
                    yield above + entry.name, entry


def _stats(run_dir: Path) -> Iterator[tuple[str, os.stat_result]]:
    for name, entry in entries_of(run_dir):
        with contextlib.suppress(OSError):
            if not entry.is_symlink():
                yield name, entry.stat()


def local_files(run_dir: Path) -> dict[str, int]:
    """Return the size of each of the run's files on this disk, by relative path."""
    return dict(sorted((name, stat.st_size) for name, stat in _stats(run_dir)))


def all_files(run_dir: Path) -> dict[str, int]:
    """Like `local_files`, plus the files that the store has and that are not fetched yet."""
    sizes = local_files(run_dir) | _manifest_sizes(paths := RunPaths(run_dir))
    sizes.pop(f"{META}/{paths.manifest.name}", None)
    return dict(sorted(sizes.items()))


def _manifest_sizes(paths: RunPaths) -> dict[str, int]:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        return {
            n: size for n, (size, _) in json.loads(paths.manifest.read_bytes())["files"].items()
        }
    return {}


def disk_bytes(paths: RunPaths) -> int:
    """Return the total size of a run's files. Hard links to the same file count once."""
    stored = _manifest_sizes(paths)
    here = {
        (stat.st_nlink > 1 and stat.st_ino) or name: stat.st_size
        for name, stat in _stats(paths.root)
        if name not in stored and not name.startswith(_NOT_COUNTED)
    }
    return sum(here.values()) + sum(s for n, s in stored.items() if not n.startswith(_NOT_COUNTED))


def is_output(name: str) -> bool:
    """Whether this is a file that the run or an evaluation wrote, other than an event file."""
    inner = re.sub(rf"^{re.escape(META)}/evaluations/[^/]+/", "", name)
    return META not in inner.split("/") and EVENTS not in inner.rpartition("/")[2]


def event_files(root: Path) -> list[Path]:
    return files_under(root, EVENTS)


def files_under(root: Path, part_of_name: str = "") -> list[Path]:
    """List the files below `root`, except metadata and hidden files (unfinished copies)."""
    found = []
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if name != META]
        found += [Path(folder, name) for name in names if part_of_name in name and name[0] != "."]
    return sorted(found)


def is_run(folder: Path) -> bool:
    return os.path.isdir(RunPaths(folder).meta)


def folder_version(run_dir: StrPath) -> str:
    """Return a text that changes when the folder is replaced by another of the same name."""
    try:
        return str(os.stat(run_dir).st_ctime_ns)
    except OSError:
        return ""


def is_for_dashboards(name: str) -> bool:
    """Whether TensorBoard needs this file. Checkpoints are left out, since they may be large."""
    return bool(_FOR_DASHBOARDS.search(name))


def only_grows(name: str) -> bool:
    """Whether this file is only ever appended to: an event file, a journal or the output."""
    return EVENTS in name or name.startswith((f"{META}/journal.", f"{META}/output."))


def catch_up(copy: Path, original: Path) -> None:
    """Append the bytes that `copy` lacks. TensorBoard's fast loader misses a replaced file."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    with original.open("rb") as source, copy.open("ab") as target:
        source.seek(target.tell())
        shutil.copyfileobj(source, target)


@dataclass(frozen=True)
class Provenance:
    """The code and the environment that made a run, from `Run.provenance`.

    Attributes:
        python, packages: The version of Python, and of each package.
        origins: The URL or folder of each package that did not come from a package index.
        git_dirty: Whether tracked files differed from the git commit.
        gpus: The names of the GPUs.
        peak_memory: The peak memory of the largest process, in bytes.
        source: The saved code and config files, by their paths in the project.
        files, file_sizes: The other files that are in the run's directory, and their sizes.
        files_left_out: Each file that the script wrote and the run did not keep, with the reason.
        files_deleted: The size of each file that `delete_run_files` has deleted.
        unused_flags: The flags that were asked for, and that the script never read.
        was_printed: Whether the curves were read from the output.
    """

    python: str | None = None
    packages: dict[str, str] = field(default_factory=dict)
    git_dirty: bool | None = None
    gpus: list[str] = field(default_factory=list)
    peak_memory: int | None = None
    source: dict[str, Path] = field(default_factory=dict)
    files: dict[str, Path] = field(default_factory=dict)
    file_sizes: dict[str, int] = field(default_factory=dict)
    files_left_out: dict[str, str] = field(default_factory=dict)
    unused_flags: list[str] = field(default_factory=list)
    was_printed: bool = False
    files_deleted: dict[str, int] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)

    @property
    def requirements(self) -> str:
        """The packages, as the text of a `requirements.txt`."""
        # A package from a folder is only a comment, because an index may have another of that name.
        lines = [f"# Python {self.python}"] if self.python else []
        for name, version in self.packages.items():
            if not (origin := self.origins.get(name)):
                lines.append(f"{name}=={version}")
            elif origin.startswith("file:"):
                lines.append(f"# {name}=={version} was installed from {origin}")
            else:
                lines.append(f"{name} @ {origin}")
        return "".join(f"{' '.join(line.split())}\n" for line in lines)


def read_provenance(paths: RunPaths) -> Provenance:
    record, environment, sizes = Record("unknown"), {}, all_files(paths.root)
    with contextlib.suppress(OSError, ValueError):
        record = load_record(paths)
    with contextlib.suppress(OSError, ValueError, TypeError):
        environment = dict(json.loads(paths.environment.read_bytes()))
    source = [file for name in sizes if (file := paths.root / name).is_relative_to(paths.source)]
    own = {n: s for n, s in sizes.items() if META not in n.split("/") and EVENTS not in n}
    return Provenance(
        python=environment.get("python"),
        packages=environment.get("packages", {}),
        git_dirty=record.git_dirty,
        gpus=record.gpus,
        peak_memory=record.peak_memory,
        source={paths.original_of(file): file for file in source},
        files={name: file for name in own if (file := paths.root / name).exists()},
        file_sizes=own,
        files_left_out=record.files_left_out,
        unused_flags=record.unused_flags,
        was_printed=_was_printed(paths),
        files_deleted=deleted_files(paths),
        origins=environment.get("origins", {}),
    )


def deleted_files(paths: RunPaths) -> dict[str, int]:
    """Return the size of each file that was deleted to free space, and is really gone.

    Files are noted before they are deleted, so a kill may have left some. A resume may also have
    written one again.
    """
    noted = read_labels(paths).deleted
    there = all_files(paths.root) if noted else {}
    return {n: s for n, s in noted.items() if n not in there and not (paths.root / n).is_symlink()}


def _was_printed(paths: RunPaths) -> bool:
    if paths.use_outlines.exists():
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            return bool(json.loads(paths.outlines.read_bytes())["is_printed"])
    return printed_folder(paths).exists() and bool(printed_files(paths, event_files(paths.root)))


def source_texts(paths: RunPaths, saved: Provenance) -> dict[str, str]:
    """Return the saved source by project path, without private files and with secrets masked."""
    learn_environment()
    found = _r_source(paths.r_source) if is_r_run(paths) else _saved_source(paths, saved.source)
    return {name: text.encode("latin-1").decode(errors="replace") for name, text in found}


def _saved_source(paths: RunPaths, files: Mapping[str, Path]) -> Iterator[tuple[str, str]]:
    privacy = Privacy(paths)
    for name, path in list(files.items())[:_MOST_SOURCE_FILES]:
        with contextlib.suppress(OSError), path.open(encoding="latin-1", newline="") as file:
            if privacy.may_leave(in_run := path.relative_to(paths.root).as_posix()):
                yield name, with_masks(file.read(_LONGEST_SOURCE), privacy.secrets_of(in_run))


def _r_source(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the name and text of each regular file in R's source archive, without unpacking it."""
    import tarfile

    with contextlib.suppress(OSError, EOFError, tarfile.TarError), tarfile.open(path) as archive:
        for _, member in zip(range(_MOST_SOURCE_FILES), archive, strict=False):
            if member.isfile() and (file := archive.extractfile(member)):
                text = file.read(_LONGEST_SOURCE).decode("latin-1")
                yield member.name.removeprefix("source/"), with_masks(text, secrets_in(text))
