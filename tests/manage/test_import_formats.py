"""Importing what Hydra, Lightning, the Trainer and MLflow leave, in cases that are rare or slow."""

import json
import shutil
import sys
from datetime import datetime
from pathlib import Path

import pytest
import yaml

from tests.support import script, tfruns, write_events
from tfruns_py import (
    TfrunsError,
    TfrunsWarning,
    clean_runs,
    history,
    import_runs,
    ls_runs,
    run_info,
)
from tfruns_py.store import new_id

JOB = "outputs/2026-03-01/10-20-30"
LOSSES = [0.912345, 0.712345, 0.512345]


def hydra_job(config, folder=JOB):
    hydra = {"runtime": {"choices": {"model": "big", "hydra/env": "default"}}, "job": {"num": 2}}
    hydra["runtime"]["output_dir"] = f"/project/{folder}"
    script(yaml.dump({"hydra": hydra}), f"{folder}/.hydra/hydra.yaml")
    return Path(script(config, f"{folder}/.hydra/config.yaml"))


def metrics_csv(folder, losses=LOSSES):
    rows = "".join(f"{loss},{step}\n" for step, loss in enumerate(losses))
    return Path(script(f"loss,step\n{rows}", f"{folder}/metrics.csv"))


def events(folder, losses=LOSSES, tag="loss"):
    return write_events(folder, [(tag, step, loss) for step, loss in enumerate(losses)])


def trainer_state(folder, losses=LOSSES):
    log = [{"loss": loss, "step": step} for step, loss in enumerate(losses, start=1)]
    state = {"log_history": log, "max_steps": 3, "global_step": len(losses)}
    return Path(script(json.dumps(state), f"{folder}/trainer_state.json"))


def mlflow_run(number, status=3, stage="active"):
    folder = f"mlruns/0/{number:032x}"
    meta = {"start_time": 1_700_000_000_000, "end_time": None}
    script(yaml.dump(meta | {"status": status, "lifecycle_stage": stage}), f"{folder}/meta.yaml")
    return Path(script("1700000001000 0.5 1\n1700000002000 0.25 2\n", f"{folder}/metrics/loss"))


def imported(folder="."):
    return [run_info(run_id) for run_id in import_runs(folder).id]


def test_hydras_references_are_followed_and_what_needs_a_resolver_has_no_column():
    hydra_job("""
        model: {width: 3, half: '${.width}', sizes: [1, '${lr}']}
        lr: 1.0e-05
        norm: none
        data: !!python/object/apply:pathlib.PosixPath [data, b]
        copy: ${model}
        deep: ${copy.sizes[1]}
        which: width
        nested: ${model.${which}}
        name: lr_${lr}_${hydra:job.num}
        home: ${oc.env:HOME}
        built: ${home}/x
        call: ${eval:'open("ran", "w")'}
        missing: ???
        circle: ${circle}
        db: {password: hunter2}
        login: me:${db.password}
    """)
    model = {"width": 3, "half": 3, "sizes": [1, 1e-5]}
    expected = {f"{group}.{name}": v for group in ("model", "copy") for name, v in model.items()}
    expected |= {"model": "big", "lr": 1e-5, "norm": "none", "data": "data/b", "deep": 1e-5}
    expected |= {"which": "width", "nested": 3, "name": "lr_1e-05_2"}
    [run] = imported()
    assert run.flags == expected | {"db.password": "***", "login": "me:***"}
    assert not any(b"hunter2" in f.read_bytes() for f in Path("tfruns").rglob("*") if f.is_file())
    assert (run.status, run["end"]) == ("imported", None)
    assert run["start"] == datetime(2026, 3, 1, 10, 20, 30).astimezone()


def test_references_that_multiply_do_not_stall_the_import():
    hydra_job("a0: x\n" + "".join(f"a{n + 1}: '{f'${{a{n}}}' * 9}'\n" for n in range(30)))
    assert "a30" not in imported()[0].flags


def test_a_jobs_logs_are_one_run_and_a_number_that_came_twice_is_one_column():
    hydra_job("lr: 0.1"), events(f"{JOB}/tb/version_0", tag="train/loss")
    script("loss,step,acc\n0.912345,0,\n0.712345,1,0.5\n", f"{JOB}/csv/version_0/metrics.csv")
    [run] = imported("outputs")
    assert (run["name"], run.flags) == (JOB, {"lr": 0.1, "model": "big"})
    assert run.metrics == {"train/loss": LOSSES[-1], "acc": 0.5}


def test_other_numbers_under_the_same_name_are_both_kept():
    events("a"), metrics_csv("a", [7, 8])
    assert imported()[0].metrics == {"loss": LOSSES[-1], "lightning/loss": 8}


def test_folds_in_one_job_are_runs_with_its_flags_unless_its_folder_is_reused():
    for job in (JOB, "reused"):
        hydra_job("lr: 0.1", job)
        for fold in range(2):
            losses = [loss + fold + len(job) for loss in LOSSES]
            events(f"{job}/tb/version_{fold}", losses), metrics_csv(f"{job}/csv/v{fold}", losses)
    assert [run.flags.get("lr") for run in imported("outputs")] == [0.1, 0.1]
    assert [(run.flags.get("lr"), len(run.metrics)) for run in imported("reused")] == [
        (0.1, 0),
        (None, 1),
        (None, 1),
    ]


def test_logs_in_different_places_are_one_run_only_if_all_their_numbers_tell_so():
    events("same/tb"), metrics_csv("same/csv")
    events("round/tb", [1, 0.5]), metrics_csv("round/csv", [1, 0.5])
    events("other/tb"), metrics_csv("other/csv", [*LOSSES[:2], 0.4])
    assert [len(imported(folder)) for folder in ("same", "round", "other")] == [1, 2, 2]


def test_checkpoints_are_one_run_that_grows_and_has_no_invented_time_or_status():
    trainer_state("out/checkpoint-1", LOSSES[:1]), trainer_state("out/checkpoint-2", LOSSES[:2])
    [run] = imported("out")
    assert (run.status, run["start"], run["duration"]) == ("unknown", None, None)
    assert history(run).time.isna().all()
    assert imported("out") == imported("out/checkpoint-1") == []

    trainer_state("out/checkpoint-3")
    [later] = imported("out")
    assert (later.id, later.status, list(history(later).value)) == (run.id, "completed", LOSSES)
    clean_runs(later)
    assert imported("out") == []

    trainer_state("out/checkpoint-1", [0.3])  # another training in the same folder
    assert [run.metrics for run in imported("out")] == [{"train/loss": 0.3}]


def test_a_run_that_the_last_release_imported_gains_its_flags_and_is_not_doubled():
    start = int(events(f"{JOB}/tb").name.split(".")[3])
    [old] = imported("outputs")
    assert old.id == new_id(start, ascii(f"../{JOB}/tb"))
    hydra_job("lr: 0.1"), metrics_csv(f"{JOB}/csv")
    [run] = imported("outputs")
    assert (run.id, run.status, run["lr"], len(history(run))) == (old.id, "imported", 0.1, 3)
    assert (imported("outputs"), len(ls_runs())) == ([], 1)


@pytest.mark.parametrize("write", [events, metrics_csv, trainer_state])
def test_a_renamed_folder_is_the_same_run_also_when_it_grows_or_its_name_is_used_again(write):
    write("logs/lr=1", LOSSES[:2]), write("logs/lr=2", [LOSSES[0], 0.3])
    first, second = imported("logs")
    clean_runs(second, force=True)
    shutil.move("logs", "old"), shutil.move("old/lr=1", "old/best")
    assert imported("old") == imported(".") == []

    write("old/best"), write("logs/lr=1", [0.4])
    [grown] = imported("old")
    assert (grown.id, list(history(grown).value)) == (first.id, LOSSES)
    assert [list(run.metrics.values()) for run in imported(".")] == [[0.4]]
    assert (imported("."), len(ls_runs())) == ([], 2)


def test_a_copy_of_events_is_a_new_run_only_once_it_goes_its_own_way():
    events("a")
    [run] = imported("a")
    assert imported(shutil.copytree("a", "b")) == imported(".") == []
    write_events("b", [("loss", 3, 0.1)])
    assert imported("b")[0].id != run.id
    assert len(history(run)) == 3


def test_equal_numbers_are_another_run_while_the_first_is_there_or_if_the_flags_differ():
    script("seed: 1", metrics_csv("a").with_name("hparams.yaml"))
    shutil.copytree("a", "b")
    assert len(imported("a") + imported("b")) == 2
    script("seed: 2", Path(shutil.move("a", "c"), "hparams.yaml"))
    assert [run.flags for run in imported("c")] == [{"seed": 2}]


def test_a_renamed_hydra_job_keeps_its_start_and_is_not_doubled():
    hydra_job("lr: 0.1"), hydra_job("lr: 0.2", "undated")
    runs = {run.id for run in imported()}
    shutil.move(JOB, "best"), shutil.move("undated", "second")
    assert (imported(), set(ls_runs().id)) == ([], runs)


def test_mlflow_runs_are_known_wherever_they_move_and_deleted_ones_stay_out():
    mlflow_run(1, status=1), mlflow_run(2, stage="deleted")
    [run] = imported("mlruns")
    assert (run.status, run["end"]) == ("unknown", None)
    mlflow_run(1, status=4)
    assert [(r.id, r.status) for r in imported(shutil.move("mlruns", "moved"))] == [
        (run.id, "failed")
    ]


@pytest.mark.parametrize("write", [lambda: metrics_csv("a", [0.5, 0.25]), lambda: mlflow_run(1)])
def test_a_half_written_line_is_no_point(write):
    file = write()
    file.write_text(file.read_text()[:-4])
    with pytest.warns(TfrunsWarning, match="cut short"):
        assert imported()[0].metrics == {"loss": 0.5}


@pytest.mark.parametrize(
    ("write", "content", "cause"),
    [
        (lambda: metrics_csv("a"), "loss;step\n1;0\n", "first line"),
        (lambda: metrics_csv("a"), "name,step,value\nloss,0,1\n", "line 2"),
        (lambda: metrics_csv("a"), "loss,step\n1,0\n1,1e99\n", "not as its tool writes"),
        (lambda: trainer_state("a"), '{"log_history": [', "Expecting value"),
        (lambda: trainer_state("a"), "[]", "not as its tool writes"),
        (lambda: hydra_job(""), "a: [", "line 1 of config.yaml"),
        (lambda: mlflow_run(1), "words\n", "meta.yaml"),
        (lambda: Path("mlflow.db"), "words" * 100, "not a database"),
    ],
)
def test_a_damaged_file_is_named_and_costs_only_its_run(write, content, cause):
    write().write_text(content), metrics_csv("sound")
    with pytest.warns(TfrunsWarning, match=f"Left out .*{cause}"):
        assert [run["name"] for run in imported()] == ["project/sound"]


def test_a_missing_wandb_is_named_though_a_folder_has_its_name():
    script("", "wandb/offline-run-1/run-a.wandb"), metrics_csv("sound")
    result = tfruns("import", ".")
    assert "pip install wandb" in result.stderr
    assert (result.returncode, len(ls_runs())) == (0, 1)


def test_a_file_can_be_imported_by_itself_if_it_holds_runs():
    assert imported(metrics_csv("a"))[0].metrics == {"loss": LOSSES[-1]}
    with pytest.raises(TfrunsError, match="not a folder of logs"):
        import_runs(sys.executable)


def test_other_processes_import_the_same_and_their_warnings_arrive(monkeypatch):
    for n in range(6):
        losses = [loss + n for loss in LOSSES]
        metrics_csv(f"logs/csv{n}", losses), events(f"logs/tb{n}", losses)
    script("{", "logs/damaged/trainer_state.json")

    def imported(store):
        with pytest.warns(TfrunsWarning, match="Left out .*damaged/trainer_state.json"):
            table = import_runs("logs", runs_dir=store).drop(columns=["id", "run_dir"])
        return table.to_csv(), history(ls_runs(runs_dir=store)).value.sort_values().tolist()

    expected = imported("alone")
    monkeypatch.setattr("tfruns_py.workers._ALONE_SECONDS", 0)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1}, raising=False)
    monkeypatch.setattr("tfruns_py.manage.importers.importing._write_run", None)
    monkeypatch.setattr("tfruns_py.manage.importers.tool_runs.ToolRun.with_curves_in", None)
    assert imported("together") == expected
    assert len(expected[1]) == 18
