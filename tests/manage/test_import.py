import argparse
import enum
import json
import shutil
from collections import OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
import yaml
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams import summary_v2 as hp
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from tests.support import DATA, make_run, write_events
from tfruns_py import (
    TfrunsError,
    TfrunsWarning,
    clean_runs,
    history,
    import_runs,
    ls_runs,
    run_info,
)

POINT = [("loss", 0, 1)]


def write_hparams(folder, summary):
    writer = EventFileWriter(folder)
    writer.add_event(Event(wall_time=1, summary=summary))
    writer.close()


def flags_by_name(table):
    return {run["name"]: run.flags for run in map(run_info, table.id)}


def test_each_writers_folder_is_one_run_with_the_values_of_a_tracked_one():
    shutil.copytree(DATA / "events", "events")
    before = {file: file.stat().st_mtime_ns for file in Path("events").rglob("*")}
    table = import_runs("events")
    assert [name.split("/")[1] for name in table.name] == sorted(
        folder.name for folder in Path("events").iterdir()
    )
    for run in map(run_info, table.id):
        tracked = make_run(runs_dir="other")
        shutil.copytree(Path(*Path(run["name"]).parts[:2]), tracked / "logs")
        assert len(history(run)) > 0
        assert history(run).drop(columns="id").equals(history(tracked).drop(columns="id"))
    flags = flags_by_name(table)
    assert flags["events/lightning/lightning_logs/version_0"] == {"lr": 0.1}
    assert flags["events/pytorch"]["lr"] > 0
    assert {file: file.stat().st_mtime_ns for file in Path("events").rglob("*")} == before


def test_flags_come_from_folder_names_in_nested_sweeps():
    expected = {
        "logs/lr=0.01,bs=32": {"lr": 0.01, "bs": 32},
        "logs/lr=1e-3_batch_size=8-opt=adam": {"lr": 0.001, "batch_size": 8, "opt": "adam"},
        "logs/model=res_net/seed=1": {"model": "res_net", "seed": 1},
        "logs/model=res_net/seed=2": {"model": "res_net", "seed": 2},
        "logs/test": {},
    }
    for folder in expected:
        write_events(folder, POINT)
    write_events("logs/keras,bn=True/train", POINT), write_events("logs/keras,bn=True/images", [])
    assert flags_by_name(import_runs("logs")) == expected | {"logs/keras,bn=True": {"bn": True}}


@dataclass
class Schedule:
    warmup: int
    factors: tuple


class Precision(enum.Enum):
    HALF = "bf16"


class Network:
    def __init__(self):
        self.weights = [1, 2]

    def __repr__(self):
        return "a network"


Size = namedtuple("Size", "width height")


def imported_flags(saved, logged):
    write_hparams("logs/version_0", hp.hparams_pb(logged))
    Path("logs/version_0/hparams.yaml").write_text(saved)
    return run_info(import_runs("logs").id.item()).flags


def test_lightnings_hyperparameters_are_those_that_a_tracked_run_has():
    values = {
        "lr": np.float64(0.3),
        "numbers": [np.float32(0.1), np.int64(3), np.bool_(True), np.str_("é"), 1e-5, 2**60],
        "grid": np.asfortranarray([[1, 2, 3], [4, 5, 6]]),
        "data": Path("data/b"),
        "texts": ["1e3", "007", "no", "None", ""],
        "nothing": None,
        "opt": {"betas": (0.9, 0.99), "decay": {"rate": 1}, "a/b": 2, "precision": Precision.HALF},
        "groups": [{"lr": 1}, {"lr": 2}],
        "ordered": OrderedDict(a=1),
        "counts": defaultdict(int, a=1),
        "sets": [{2, 1}, frozenset([3]), range(3), Size(1, 2)],
        "args": argparse.Namespace(seed=1),
        "schedule": Schedule(5, (1, 2)),
        "kinds": [Network, shutil.copy, max, Decimal("0.1")],
        "net": Network(),
    }
    logged = {"lr": 0.3, "data": "data/b", "nothing": "None", "net": "a network", "late/x": 1}
    logged |= {"opt/betas": "(0.9, 0.99)", "opt/decay/rate": 1, "groups/0/lr": 1}
    saved = yaml.dump(values | {"_instantiator": "x", "huge": list(range(1000))})
    tracked = run_info(make_run(values | {"late": {"x": 1}}, runs_dir="other")).flags
    assert repr(sorted(imported_flags(saved, logged).items())) == repr(sorted(tracked.items()))


def test_nothing_in_hparams_yaml_is_run_and_what_cannot_be_read_has_no_column():
    saved = """
        lr: 0.1
        call: !!python/object/apply:os.system {args: [touch ran, again]}
        module: !!python/object/new:this {state: 1}
        broken: !!python/object/apply:numpy._core.multiarray.scalar [1]
        tagged: !custom 1
        inside: [{a: !custom 1}]
    """
    assert (imported_flags(saved, {"lr": 0.1}), Path("ran").exists()) == ({"lr": 0.1}, False)


@pytest.mark.parametrize("saved", ["a: [", "- 1", "a: &a [*a]", "a: " + "x" * 300_000], ids=len)
def test_with_an_unreadable_hparams_yaml_flags_come_from_the_events(saved):
    with pytest.warns(TfrunsWarning, match="hparams.yaml, so flags come from the events"):
        assert imported_flags(saved, {"opt/lr": 0.1}) == {"opt.lr": 0.1}


def test_an_hparams_yaml_that_a_person_wrote_is_read_like_flags_yml():
    write_events("logs/a", POINT)
    Path("logs/a/hparams.yaml").write_text("lr: 1e-3\ncountry: no\nopt: {decay: 1e-5}")
    flags = {"lr": 0.001, "country": "no", "opt.decay": 1e-5}
    assert flags_by_name(import_runs("logs")) == {"logs/a": flags}


def test_each_trial_of_an_hparams_sweep_is_a_run():
    write_hparams("logs", hp.hparams_config_pb([hp.HParam("units")], []))
    for units in (16, 32):
        write_hparams(f"logs/run-{units}", hp.hparams_pb({"units": units}))
        write_events(f"logs/run-{units}", POINT)
    assert list(import_runs("logs").flag_units) == [16, 32]


def test_a_preview_writes_nothing_and_a_second_call_adds_only_what_is_new(project, monkeypatch):
    write_events("logs/a=1", POINT), write_events("logs/a=2", POINT)
    preview = import_runs("logs", dry_run=True)
    assert (list(preview.flag_a), Path("tfruns").exists()) == ([1, 2], False)
    clean_runs(import_runs("logs")[1:])
    monkeypatch.chdir(shutil.move(project, project.with_name("renamed")))
    assert len(import_runs("logs")) == len(import_runs(".")) == 0

    assert list(ls_runs().metric_loss) == [1]
    write_events("logs/a=1", [("loss", 1, 0.5)]), write_events("logs/a=3", POINT)
    assert list(import_runs("logs").flag_a) == [1, 3]
    assert list(ls_runs(order="a asc").metric_loss) == [0.5, 1]


def test_what_is_no_log_folder_is_named():
    with pytest.raises(TfrunsError, match="not a folder of logs"):
        import_runs("nowhere")


def test_an_imported_run_states_its_kind_also_after_it_has_grown():
    for step in (0, 1):
        write_events("logs/a", [("loss", step, 1)])
        [run_dir] = import_runs("logs").run_dir
        assert json.loads(Path(run_dir, "tfruns.d/run.json").read_text())["kind"] == "imported"
