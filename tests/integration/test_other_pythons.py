"""Isolation in the oldest and the newest Python that a script may run in."""

import pytest

from tests.support import interpreter
from tests.workspace.differential import (
    assert_same_when_isolated,
    give_runs,
    make_program,
    program_of,
)


@pytest.mark.parametrize("version", ["3.9", "3.14"])
def test_links_are_hidden_in_other_versions_of_python(version, tmp_path, monkeypatch):
    give_runs("large folders", monkeypatch)
    looks = program_of(
        "sorted(map(str, Path().rglob('*'))), Path('data').is_symlink(), tar('ckpt')",
        "Path('data/a.txt').resolve().relative_to(HERE), facts(Path('out').lstat())",
        "shutil.rmtree('data'), __import__('pickle').dumps(os.stat) and None",
    )
    for program in (looks, make_program(version, 30)):
        assert_same_when_isolated(program, tmp_path / "trial", monkeypatch, interpreter(version))
