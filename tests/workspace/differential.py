"""Generates small programs, and compares each under plain Python with the same one isolated."""

import os
import random
import shutil
import sys
from pathlib import Path

from tests.support import command
from tfruns_py import run_info, tune
from tfruns_py.workspace import copies, opening

#: How much a run is given at its start: entries of the project, entries beside it, and bytes. With
#: less, a tiny project is treated as one of large files, or of large folders, would be.
SIZES = {"small": (5000, 1000, 10**8), "large files": (5000, 1000, 0), "large folders": (0, 0, 0)}

FOLDERS = ["data", "data/cats", "ckpt", "out", "src", "empty", "../ext", "../ext/a", ".cache"]
FILES = [
    *["data/a.txt", "data/cats/1.txt", "data/cats/2.txt", "data/dogs/deep/3.txt", "notes.txt"],
    *["ckpt/best.pt", "ckpt/old/1.pt", "out/res.txt", "src/lib.py", "src/table.csv", ".cache/c"],
    *["../ext/a/1.txt", "../ext/a/2.txt", "../ext/b/3.txt", "../top.txt", "out/with space.txt"],
]
LINKS = {"ckpt/latest.pt": "best.pt", "pets": "data/cats", "data/top": "../notes.txt"}
NEW = ["new", "data/new", "ckpt/old/new", "out/new.txt", "../ext/new", "../new", "pets/new"]
ODD = ["pets", "pets/1.txt", "ckpt/latest.pt", "data/../notes.txt", "missing/x"]

PRELUDE = """
import glob, io, mmap, os, shutil, sqlite3, stat, subprocess, tarfile, zipfile
from pathlib import Path
N = 0
HERE = Path(__file__).resolve().parent

def sh(line):
    done = subprocess.run(line, shell=isinstance(line, str), capture_output=True, text=True)
    return done.returncode, sorted(done.stdout.splitlines())

def facts(found):
    is_file = stat.S_ISREG(found.st_mode)
    return oct(found.st_mode), is_file and found.st_size, is_file and found.st_mtime == 1e9

def scan(folder):
    for e in sorted(os.scandir(folder), key=lambda e: e.name):
        yield e.path, e.is_symlink(), facts(e.stat(follow_symlinks=False))
        if e.is_dir(follow_symlinks=False):
            yield from scan(e.path)

def tar(path):
    with tarfile.open(fileobj=io.BytesIO(), mode="w") as archive:
        archive.add(path)
        return [(m.name, m.type, m.size, m.mode, m.linkname) for m in archive.getmembers()]

def write(path, mode):
    with open(path, mode) as file:
        return file.write("<" + mode + ">")

def poke(path):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as view:
        view[:1] = b"#"
        return view[:]

def insert(path):
    with sqlite3.connect(path) as base:
        base.execute("create table if not exists t (x)").execute("insert into t values (1)")
        return base.execute("select count(*) from t").fetchall()

def step(text):
    try:
        result = eval(text)
    except (OSError, ValueError, sqlite3.Error) as error:
        result = type(error).__name__
    print(text, "->", repr(result).replace(str(HERE.parent), "ROOT"))
"""
# {d} is a folder, {t} also the project or what is around it, {f} a file, {n} a new name, {p} any.
LOOKS = [
    "sorted((d, sorted(s), sorted(f)) for d, s, f in os.walk({t}))",
    "sorted((d, sorted(f)) for d, _, f, _ in os.fwalk({t}))",
    "sorted(map(str, Path({t}).rglob('*')))",
    "sorted(glob.glob({t} + '/**/*.txt', recursive=True))",
    "list(scan({t}))",
    "sorted(os.listdir({t}))",
    "facts(os.lstat({p})), facts(Path({p}).lstat()), facts(os.stat({p}))",
    "os.path.islink({p}), Path({p}).is_symlink(), os.readlink({p})",
    "os.path.realpath({p}), Path({p}).resolve().relative_to(HERE)",
    "Path({f}).read_bytes()[:99]",
    "tar({t})",
    "sorted(zipfile.ZipFile(shutil.make_archive('../pack', 'zip', {d})).namelist())",
    "sh(['find', {t}, '-type', 'f'])",
    "sh('find ' + {t} + ' -type l')",
    "sh('cd ' + {d} + ' && find . -name \"*.txt\"')",
    "sh('tar cf - ' + {d} + ' | tar tf -')",
    "sh(['grep', '-rl', 'txt', {t}])",
    "sh(['ls', '-RF', {d}])",
    "subprocess.check_output('pwd -P', shell=True, cwd={d})",
]
CHANGES = [
    *(f"write({{{kind}}}, {mode!r})" for kind in "fp" for mode in ("w", "a", "x", "r+")),
    "write(Path({d}).resolve() / 'res.txt', 'w')",
    "write(Path({f}).resolve(), 'a')",
    "os.chdir({d}) or write('inside', 'w'), os.getcwd(), os.chdir(HERE)",
    "poke({f})",
    "insert({n} + '.db')",
    "os.truncate({f}, 2)",
    "os.chmod({f}, 0o600)",
    "os.chmod({d}, 0o700)",
    "Path({p}).touch()",
    "os.makedirs({p}, exist_ok=True)",
    "os.remove({p})",
    "os.rmdir({p})",
    "shutil.rmtree({p})",
    "os.rename({p}, {n})",
    "os.replace({p}, {p})",
    "shutil.move({p}, {d})",
    "shutil.copy2({f}, {p})",
    "shutil.copytree({d}, 'copy', symlinks=True)",
    "os.symlink(os.path.abspath({f}), {n} + '.link'), write({n} + '.link', 'a')",
    "os.system('rm -rf ' + {d} + '/*')",
    "sh(['rm', '-r', {p}])",
    "sh(['mv', {p}, {n}])",
    "sh(['cp', '-r', {d}, '../copy'])",
    "sh(['cp', {f}, {p}])",
    "sh(['chmod', '640', {f}])",
    "sh(['sed', '-i.old', 's/t/T/', {f}])",
    "sh('echo more >> \"' + {f} + '\"')",
    "sh('mkdir -p ' + {d} + '/made && touch ' + {d} + '/made/it')",
    "sh(['find', {d}, '-name', '*.txt', '-delete'])",
]


def program_of(*steps):
    return PRELUDE + "".join(f"step({text!r})\n" for text in steps)


def make_program(seed, length):
    chance = random.Random(seed)
    kinds = {"d": FOLDERS, "t": [*FOLDERS, ".", ".", ".."], "f": FILES + ODD, "n": NEW}
    kinds["p"] = FOLDERS + FILES + NEW + ODD
    steps = []
    for template in (chance.choice(chance.choice([LOOKS, CHANGES])) for _ in range(length)):
        for kind, paths in kinds.items():
            path = chance.choice(paths)  # a step has one of each kind, but for two of `p`
            template = template.replace(
                f"{{{kind}}}", repr(path), 1 if "replace" in template else -1
            )
            template = template.replace(f"{{{kind}}}", repr(chance.choice(paths)))
        steps.append(template)
    return program_of(*steps, "list(scan('..'))")


def make_project(project, program):
    for name in FILES:
        (file := project / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"# {name}")
    (project / "empty").mkdir()
    (project / "train.py").write_text(program)
    for name in (*FILES, "train.py"):
        os.utime(project / name, (1e9, 1e9))
    for name, target in LINKS.items():
        (project / name).symlink_to(target)


def state_of(top):
    """Each entry's mode, and a file's time and content or a link's target."""
    paths = [Path(d, name) for d, folders, files in os.walk(top) for name in (*folders, *files)]
    return {
        os.path.relpath(path, top): (
            path.lstat().st_mode,
            os.readlink(path) if path.is_symlink() else None,
            *((path.stat().st_mtime, path.read_bytes()) if _is_plain_file(path) else ()),
        )
        for path in paths
    }


def _is_plain_file(path):
    return path.is_file() and not path.is_symlink()


def give_runs(size, monkeypatch):
    monkeypatch.setattr(opening, "MOST_ENTRIES", SIZES[size][0])
    monkeypatch.setattr(opening, "MOST_ENTRIES_BESIDE", SIZES[size][1])
    monkeypatch.setattr(copies, "MOST_BYTES_COPIED", SIZES[size][2])


def assert_same_when_isolated(program, folder, monkeypatch, python=sys.executable):
    """The same output, the same files in the end, and a project that is as it was."""
    plain, project = folder / "plain/project", folder / "isolated/project"
    make_project(plain, program), make_project(project, program)
    before = state_of(project.parent)
    expected = command(python, "-B", "train.py", cwd=plain)
    assert (expected.returncode, expected.stderr) == (0, "")

    monkeypatch.chdir(project)
    table = tune("train.py", {"N": [1]}, runs_dir=folder / "runs", python=python, echo=False)
    run = run_info(table)
    for seen, right in zip(run.output.splitlines(), expected.stdout.splitlines(), strict=True):
        assert seen == right, f"{seen}\nis not\n{right}\nin\n{program.removeprefix(PRELUDE)}"
    assert state_of(project.parent) == before

    after = state_of(plain.parent)
    written = {
        os.path.relpath(name, "project").replace("..", "^"): state[3]
        for name, state in after.items()
        if len(state) > 2 and state[3:] != before.get(name, ())[3:]
    }
    kept = {name: file.read_bytes() for name, file in run.provenance.files.items()}
    left_out = [name.replace("..", "^") for name in run.provenance.files_left_out]
    for name, content in written.items():
        if not name.endswith(".zip"):  # which has times in it
            assert kept.get(name) == content or name.startswith(tuple(left_out)), name
    for name, content in kept.items():
        assert name.endswith(".zip") or (plain / name.replace("^", "..")).read_bytes() == content
    for link in filter(Path.is_symlink, run.run_dir.rglob("*")):
        assert link.resolve().is_relative_to(run.run_dir), link
    assert not [r for r in run.provenance.files_left_out.values() if "the project itself" in r]
    assert os.listdir(folder / "runs/.work") == []
    monkeypatch.chdir(folder.parent)
    shutil.rmtree(folder)
