"""Finds the turns of a loop among the programs that a run has started.

A script that is started again, and gives a result of the same name, is in a loop. Two different
scripts that give a result of the same name are two turns too, unless the later one reads a file
that the earlier one wrote. Any other program is a *stage*: of a turn if every turn has it, and
otherwise of the whole run.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Started:
    """One start of a program."""

    key: str
    script: str
    pid: int
    ppid: int
    start: float
    end: float | None
    has_failed: bool
    has_flags: bool
    #: Whether the run's main script started it, in which case its flags are not the run's.
    is_guest: bool
    #: When the newest file that it has read was written.
    newest_input: float
    #: The names of its curves and results.
    results: frozenset[str]


Turn = list[Started]


@dataclass
class _Lane:
    """Programs that were started one after another, as by one shell."""

    starts: Counter[str] = field(default_factory=Counter)
    turn: Turn = field(default_factory=list)


def turns_of(programs: Sequence[Started], is_over: bool) -> list[Turn]:
    """The turns that are runs, each with its stages in order."""
    parents = {program.ppid for program in programs}
    # Leave out programs such as torchrun, which only start other programs.
    programs = [p for p in programs if p.results or p.pid not in parents]
    starts = Counter(program.script for program in programs)
    repeated = sorted((p for p in programs if starts[p.script] > 1), key=lambda p: p.start)
    by_script: dict[str, list[Turn]] = defaultdict(list)
    for turn in _grouped(repeated):
        by_script[turn[0].script].append(turn)
    once = [p for p in programs if starts[p.script] == 1]
    if (
        is_over
        and not once
        and all(p.has_flags and not (p.is_guest or p.results) for p in programs)
    ):
        return [turn for turns in by_script.values() for turn in turns]
    in_loops = [turn for turns in by_script.values() if _is_loop(turns) for turn in turns]
    return in_loops + _rival_chains([p for p in once if p.pid not in parents])


def _rival_chains(programs: Sequence[Started]) -> list[Turn]:
    """The chains of programs that share a result's name with another chain, as two models do."""
    chains: list[Turn] = []
    for program in sorted(programs, key=lambda p: p.start):
        if chain := next((chain for chain in chains if _builds_on(program, chain)), None):
            chain.append(program)
        elif program.results and (program.has_flags or _trains_alone(program, programs)):
            chains.append([program])
    uses = Counter(name for chain in chains for name in _results(chain))
    return [chain for chain in chains if any(uses[name] > 1 for name in _results(chain))]


def _trains_alone(program: Started, programs: Sequence[Started]) -> bool:
    """Whether it logs a curve and overlaps no other program, unlike a test or a pipe's filter."""
    others = (other for other in programs if other is not program)
    has_curve = any(not name.startswith("eval_") for name in program.results)
    return has_curve and all(_follows(program, o) or _follows(o, program) for o in others)


def _builds_on(program: Started, chain: Turn) -> bool:
    """Whether the program read a stage's output, and no later stage has the same results as it."""
    for stage in reversed(chain):
        if stage.start <= program.newest_input <= (stage.end or program.start):
            return True
        if stage.results & program.results:
            break
    return False


def _results(turn: Turn) -> set[str]:
    return {name for stage in turn for name in stage.results}


def _is_loop(turns: Collection[Turn]) -> bool:
    uses = Counter(name for turn in turns for name in _results(turn))
    has_failed = any(stage.has_failed for turn in turns for stage in turn)
    return bool(uses) and len(turns) > 1 and (has_failed or max(uses.values()) > 1)


def _grouped(programs: Sequence[Started]) -> list[Turn]:
    """Group programs into turns: the nth start of a script joins the nth of the one before."""
    results: dict[str, set[str]] = defaultdict(set)
    for program in programs:
        results[program.script] |= program.results
    turns: list[Turn] = []
    lanes: dict[int, _Lane] = {}
    all_in_one: _Lane | None = _Lane()  # until two programs overlap
    for program in programs:
        if all_in_one and all_in_one.turn and not _follows(program, all_in_one.turn[-1]):
            all_in_one = None
        # A subshell's last command takes over the subshell's process id.
        lane = lanes.get(program.pid) or lanes.get(program.ppid) or all_in_one or _Lane()
        turn = lane.turn
        if (
            turn
            and _follows(program, turn[-1])
            and lane.starts[program.script] + 1 == lane.starts[turn[0].script]
            and all(stage.script != program.script for stage in turn)
            and all(results[stage.script].isdisjoint(results[program.script]) for stage in turn)
        ):
            turn.append(program)
        else:
            turns.append(turn := [program])
        own = lanes.get(program.pid) or lanes.setdefault(program.ppid, _Lane())
        for each in filter(None, (own, all_in_one)):
            each.turn = turn
            each.starts[program.script] += 1
    return turns


def _follows(program: Started, earlier: Started) -> bool:
    return earlier.end is not None and earlier.end <= program.start
