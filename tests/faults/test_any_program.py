"""Generated programs see and do the same when isolated as under plain Python."""

import pytest

from tests.faults.campaign import IS_LONG
from tests.workspace.differential import SIZES, assert_same_when_isolated, give_runs, make_program


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("seed", range(200 if IS_LONG else 4))
def test_isolation_changes_nothing_that_a_program_sees(seed, size, tmp_path, monkeypatch):
    give_runs(size, monkeypatch)
    # Each step may make links real for those after it, so short programs try other things.
    program = make_program(f"{size} {seed}", length=(4, 10, 25, 50)[seed % 4])
    assert_same_when_isolated(program, tmp_path / "trial", monkeypatch)
