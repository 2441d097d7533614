"""The rule for rewinding, against a list of points that is edited in the plainest way."""

import itertools
import random
from collections import namedtuple
from pathlib import Path

import pytest

from tests.rundir.writers import Writer
from tfruns_py.rundir import event_files, read_curves
from tfruns_py.rundir.curves import bulk
from tfruns_py.rundir.curves.rewinding import read_outlines
from tfruns_py.rundir.curves.scans import dump_scans, load_scans

Point = namedtuple("Point", "writer tag step time value")
Purge = namedtuple("Purge", "writer step time")
#: No tag is in two folders, so a curve's name is its tag.
TAGS = {"x": ["loss", "acc", "hp_metric"], "y": ["other"]}


class History:
    """Writers that open, log, go back, purge and leave placeholders at random."""

    def __init__(self, seed):
        self.chance, self.values = random.Random(seed), itertools.count(1)
        self.opened, self.steps, self.points, self.purges = {}, {}, [], []

    def go_on(self):
        chance = self.chance
        if not self.opened or chance.random() < 0.3:
            new = Writer(chance.choice("xxxy"))
            self.opened[new], self.steps[new] = new.time, chance.randint(0, 60)
        writer = chance.choice(list(self.opened)[-chance.choice([1, 1, 3]) :])
        tags, roll = TAGS[writer.path.parent.name], chance.random()
        if roll < 0.3:
            self.steps[writer] = chance.randint(0, self.steps[writer])
        if roll < 0.2:
            writer.purge(self.steps[writer])
            self.purges.append(Purge(writer, self.steps[writer], writer.time))
        if roll > 0.8:
            tag = chance.choice(tags)
            writer.declare({tag: -1 if tag == "hp_metric" else 0})
        for _ in range(chance.choice([1, 2, 40])):
            tag, step, value = chance.choice(tags), self.steps[writer], next(self.values)
            writer.scalar(tag, value, step)
            self.points.append(Point(writer, tag, step, writer.time, value))
            self.steps[writer] += chance.randint(0, 2)

    def expected(self):
        def drops(writer, step, time, point):
            is_beside = writer.path.parent == point.writer.path.parent
            return is_beside and point.step >= step and point.time < time

        firsts = {}
        for point in self.points:
            if not any(p.writer is point.writer and drops(*p, point) for p in self.purges):
                firsts.setdefault((point.writer, point.tag), point.step)
        curves = {}
        for point in self.points:
            restarts = [(w, s, self.opened[w]) for (w, t), s in firsts.items() if t == point.tag]
            if not any(drops(*cut, point) for cut in [*self.purges, *restarts]):
                curves.setdefault(point.tag, []).append((point.step, point.value))
        return curves


@pytest.mark.parametrize("in_bulk", [False, True], ids=["one by one", "in bulk"])
def test_curves_and_outlines_are_what_the_rule_says(in_bulk, tmp_path, monkeypatch):
    blocks, read_block, dropped = [], bulk.read_block, 0
    monkeypatch.setattr(bulk, "read_block", lambda *a: blocks.append(read_block(*a)) or blocks[-1])
    monkeypatch.setattr(
        "tfruns_py.rundir.curves.scans.FEWEST_BYTES_FOR_NUMPY", 0 if in_bulk else 2**60
    )
    monkeypatch.setattr("tfruns_py.rundir.curves.scans.BLOCK_BYTES", 1500)
    for seed in range(40):
        (tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(tmp_path / str(seed))
        history, saved, root = History(seed), None, Path.cwd()
        for _ in range(4):
            for _ in range(4):
                history.go_on()
            expected, files, scans = history.expected(), event_files(root), load_scans(saved)
            curves, _ = read_curves(root, files, live=True)
            found = {n: list(zip(c.steps, c.values, strict=True)) for n, c in curves.items()}
            assert found == expected, seed

            outlines, _ = read_outlines(root, files, True, scans)
            saved, values = dump_scans(scans), {n: [v for _, v in c] for n, c in expected.items()}
            assert {name: outline.last_min_max() for name, outline in outlines.items()} == {
                name: [each[-1], min(each), max(each)] for name, each in values.items()
            }, seed
        dropped += len(history.points) - sum(map(len, expected.values()))
    assert dropped > 1000
    assert (sum(block is not None for block in blocks) > 100) == in_bulk


def test_purged_points_have_no_say_in_a_curves_precision_or_the_order_of_curves(project):
    writer = Writer("logs")
    writer.scalar("late", 1, 1), writer.scalar("early", 0.1, 0), writer.purge(1)
    writer.double("early", 2, 1), writer.purge(1)
    writer.scalar("late", 3, 1)
    curves, _ = read_curves(project, event_files(project), live=False)
    found = [(name, list(curve.readable()), curve.is_float32) for name, curve in curves.items()]
    assert found == [("early", [0.1], True), ("late", [3], True)]
