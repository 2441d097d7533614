"""A run records what it read, with no edit to its script."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.resumable import cut_power
from tests.support import TFRUNS, script, tfruns
from tfruns_py import (
    Input,
    TfrunsError,
    export_runs,
    latest_run,
    ls_runs,
    resume_run,
    run_info,
    start_run,
    train,
    tune,
)
from tfruns_py.lineage import Hasher, versions

READER = "import sys; [open(name).read() for name in sys.argv[1:]]"
SAVER = """
    import os, sys
    from tfruns_py import log_metrics
    log_metrics(loss=1)
    open(sys.argv[1], "w").write("a model that is long enough to be known by its content")
"""


def paths(run):
    return [each.path for each in run.inputs]


def many(folder, count, ending=".txt"):
    return [script(str(n), f"{folder}/{n}{ending}") for n in range(count)]


def test_inputs_are_the_data_and_not_code_packages_tools_or_its_own_files(tmp_path):
    script("a,b", "data/train.csv"), script("1", "../shared.txt"), script("x = 1", "model.py")
    script("2", tmp_path / "far/x.bin"), script("lr: 1", "config.yaml")
    script("ref", ".git/HEAD"), script("KEY=1", ".env"), script("3", ".hidden/x.txt")
    source = f"""
        import decimal, model, mimetypes, os, tempfile
        mimetypes.init()
        for name in ["data/train.csv", "../shared.txt", {str(tmp_path / "far/x.bin")!r},
                     "config.yaml", ".git/HEAD", ".env", ".hidden/x.txt", "/proc/self/status"]:
            open(name).read()
        open("own.txt", "w").write("1"), open("own.txt").read()
        open("log.txt", "a+").read()
        with tempfile.NamedTemporaryFile() as draft:
            open(draft.name).read()
    """
    run = train(script(source))
    names = ["../shared.txt", ".hidden/x.txt", str(tmp_path / "far/x.bin"), "data/train.csv"]
    assert paths(run) == run["files_read"] == names
    assert run.inputs[-1] == Input("data/train.csv", 3, run.inputs[-1].fingerprint, None)
    train(script("pass", "other.py"))
    assert list(ls_runs("'data/train.csv' in files_read").id) == [run.id]
    exported = json.loads(export_runs(run, "runs.json").read_text())[0]
    assert exported["prop_data_version"] == run["data_version"]


def test_a_fingerprint_is_of_content():
    script(READER), script("1", "a.txt")
    first = train("train.py", args=["a.txt"])
    os.utime("a.txt", (5, 5))
    touched = train("train.py", args=["a.txt"])
    script("2", "a.txt"), os.utime("a.txt", (5, 5))
    edited = train("train.py", args=["a.txt"])
    assert first.inputs == touched.inputs != edited.inputs
    assert first["data_version"] == touched["data_version"] != edited["data_version"]


def test_a_folder_of_many_files_is_one_input_whichever_are_read_in_whatever_order():
    names = many("data/images", 60)
    script("no sample", "data/images/labels.cache"), script(READER)
    runs = [train("train.py", args=some) for some in (names, names[::-2])]
    assert runs[0].inputs == runs[1].inputs
    assert [(each.path, each.size) for each in runs[0].inputs] == [("data/images", 110)]
    [trial] = tune("train.py", {}, args=names).id
    assert run_info(trial).inputs == runs[0].inputs
    script("edited", names[0])
    assert train("train.py", args=names[20:]).inputs != runs[0].inputs


def test_so_is_a_folder_with_a_folder_for_each_sample_but_not_what_lies_deeper():
    names = [script("1", f"data/{n}/scan.npy") for n in range(200)]
    deeper = script("2", "data/0/extra/mask.npy")
    assert paths(train(script(READER), args=[*names, deeper])) == ["data", deeper]


def test_workers_and_other_programs_are_seen(tmp_path):
    script("1", "a.txt"), script("2", "b.txt"), script("3", "sub/a.txt"), script("4", "held.db")
    source = """
        import multiprocessing, os, pathlib, subprocess, sys
        def read(name):
            return pathlib.Path(name).read_text()
        if __name__ == "__main__":
            for method, name in ("fork", "a.txt"), ("spawn", "b.txt"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    pool.map(read, [name])
            for _ in range(5):
                read("a.txt")
            os.chdir("sub"), read("a.txt")
    """
    assert paths(train(script(source))) == ["a.txt", "b.txt", "sub/a.txt"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells how a file is open")
def test_each_file_that_native_code_holds_open_is_noted_once():
    """Only so many such notes are made, so one file must not use them up."""
    script("1", "data/a.lmdb"), script("2", "data/b.lmdb")
    source = """
        import ctypes, os, time
        from tfruns_py import run_dir
        notes = run_dir() / "tfruns.d/.touches"
        os.makedirs("data", exist_ok=True)
        for name in ("data/a.lmdb", "data/b.lmdb"):
            ctypes.CDLL(None).open(name.encode(), 0)
            while not (notes.exists() and name in notes.read_text()):
                time.sleep(0.02)
        print(notes.read_text().count("a.lmdb"))
    """
    run = train(script(source))
    assert (paths(run), run.output) == (["data/a.lmdb", "data/b.lmdb"], "1\n")


def test_a_block_has_inputs_too():
    script("1", "a.txt"), script("2", "b.txt")
    for name in ("a.txt", "b.txt", "a.txt"):
        with start_run() as run:
            [Path(name).read_text() for _ in range(5)]
        assert paths(run) == [name]


def test_a_run_that_was_killed_with_its_launcher_has_its_inputs(spawn):
    script("1", "a.txt"), script(f"{READER}; print('hanging', flush=True); input()")
    launcher = spawn(*TFRUNS, "train", "train.py", "a.txt", stdin=-1, stdout=-1)
    assert launcher.stdout.readline() == b"hanging\n"
    assert paths(cut_power(launcher)) == ["a.txt"]


def test_data_that_changes_after_it_was_read_is_not_taken_for_what_was_read(spawn):
    script("1", "a.txt"), script(f"{READER}; print('read', flush=True); input()")
    launcher = spawn(*TFRUNS, "train", "train.py", "a.txt", stdin=-1, stdout=-1)
    assert launcher.stdout.readline() == b"read\n"
    script("22", "a.txt"), launcher.communicate(b"\n")
    assert latest_run().inputs[0].size == 1
    assert "a.txt" in tfruns("stale").stdout


def test_the_writer_is_known_by_content_wherever_the_file_is(tmp_path, capsys):
    saver = train(script(SAVER, "save.py"), args=["model.pt"])
    far = train(script(SAVER.replace("a model", "another"), "far.py"), args=[tmp_path / "far.pt"])
    shutil.copy("model.pt", "copy.pt"), os.utime("model.pt"), script("1", "data.txt")
    names = ["copy.pt", "data.txt", "model.pt", f"tfruns/{saver.id}/model.pt", tmp_path / "far.pt"]
    capsys.readouterr()
    run = train(script(READER), args=names)
    writers = [far.id, saver.id, None, saver.id, saver.id]
    assert [each.written_by for each in run.inputs] == writers
    assert f"from run {saver.id}" in capsys.readouterr().err
    assert run["read_from"] == sorted([saver.id, far.id])
    assert f"written by run {far.id}" in tfruns("show").stdout
    assert f"{run.id}  train.py, completed; it read this run's" in tfruns("show", far.id).stdout

    os.remove("tfruns/.writers")  # which is only a cache
    assert [each.written_by for each in train("train.py", args=names).inputs] == writers


def test_a_file_of_unknown_writer_belongs_to_the_one_run_that_was_live():
    native = "import ctypes; ctypes.CDLL(None).system(b'sleep 0.05; echo 1 > model.bin')"
    writer = train(script(native, "native.py"))
    script("2", "later.bin")
    found = train(script(READER), args=["later.bin", "model.bin"]).inputs
    assert [each.written_by for each in found] == [None, writer.id]


def test_each_trial_has_its_own_inputs_and_the_scripts():
    script("1", "all.txt"), script("2", "0.txt"), script("3", "1.txt")
    source = """
        import optuna
        open("all.txt").read()
        optuna.create_study().optimize(lambda t: float(open(f"{t.number}.txt").read()), 2)
    """
    whole = train(script(source))
    trials = ls_runs(f"sweep == '{whole.id}'", order="start asc")
    assert list(trials.prop_files_read) == [["0.txt", "all.txt"], ["1.txt", "all.txt"]]
    assert trials.prop_code_version.nunique() == 1


def test_a_resumed_run_has_both_versions_of_data_that_changed_and_not_its_own_checkpoint():
    source = """
        import os
        from tfruns_py import log_metrics
        open("a.txt").read()
        step = int(open("last.json").read()) if os.path.exists("last.json") else 0
        log_metrics(loss=1, step=step)
        open("last.json", "w").write(str(step + 1))
    """
    script("1", "a.txt")
    first = train(script(source))
    script("22", "a.txt")
    run = resume_run(first)
    assert [(each.path, each.size) for each in run.inputs] == [("a.txt", 1), ("a.txt", 2)]
    assert (run.id, run["code_version"]) == (first.id, first["code_version"])


def test_a_large_file_is_hashed_once_and_past_the_budget_not_at_all(monkeypatch):
    Path("big.bin").write_bytes(bytes(9 * 10**6)), script(READER)
    hashed, original = [], Hasher._hash
    monkeypatch.setattr(Hasher, "_hash", lambda *args: hashed.append(args[1]) or original(*args))
    runs = [train("train.py", args=["big.bin"]) for _ in range(2)]
    runs += map(run_info, tune("train.py", {}, args=["big.bin"]).id)
    assert (len(hashed), len({run.inputs[0] for run in runs})) == (1, 1)

    monkeypatch.setenv("TFRUNS_HASH_MB", "1"), os.utime("big.bin")
    assert (train("train.py", args=["big.bin"]).inputs[0].size, len(hashed)) == (9 * 10**6, 1)
    monkeypatch.setenv("TFRUNS_HASH_MB", "lots")
    with pytest.raises(TfrunsError, match="TFRUNS_HASH_MB must be a whole number"):
        train("train.py")


@pytest.mark.parametrize("pattern", ["", "*.bin"])
def test_a_hash_that_ran_out_of_time_is_taken_up_where_it_stopped(pattern, monkeypatch, tmp_path):
    monkeypatch.setattr(versions, "_PART_BYTES", 2**22), monkeypatch.setattr(versions, "_BATCH", 1)
    for n in range(3):
        Path(f"{n}.bin").write_bytes(bytes([n]) * (3 if pattern else 9) * 10**6)
    hashed, original = [], Hasher._hash

    def hash_one_part(hasher, *part):
        found, hasher.deadline = original(hasher, *part), 0
        return hashed.append(part) or found

    def version():
        return Hasher().of_folder(Path(), pattern) if pattern else Hasher().of_file(Path("0.bin"))

    with monkeypatch.context() as patch:
        patch.setattr(Hasher, "_hash", hash_one_part)
        first, *_, last = (version() for _ in range(4))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    assert (first.content, last, len(hashed), len(set(hashed))) == (None, version(), 3, 3)


def test_no_fingerprint_depends_on_a_secret():
    runs = []
    for password in ("hunter22", "swordfish1"):
        script(f"password: {password}\nhost: a", "private.yaml")
        os.chmod("private.yaml", 0o600)
        runs.append(train(script(f"API_KEY = '{password}'\n{READER}"), args=["private.yaml"]))
    assert runs[0].properties == runs[1].properties


def test_nor_is_a_private_file_that_may_be_a_password_hashed():
    for name in ("db_pass.txt", "login"):
        os.chmod(script("hunter2", name), 0o600)
    run = train(script(READER), args=["db_pass.txt", "login"])
    record = (run.run_dir / "tfruns.d/lineage.0000.json").read_text()
    assert (paths(run), '"content": null' in record) == (["login"], True)


def test_with_no_capture_of_files_there_are_no_inputs_and_a_damaged_record_is_a_problem():
    script("1", "a.txt"), script(READER)
    assert train("train.py", args=["a.txt"], capture={"files": False}).inputs == []
    run = train("train.py", args=["a.txt"])
    (run.run_dir / "tfruns.d/lineage.0000.json").write_text("{" * 5000)
    with pytest.warns(UserWarning, match="lineage.0000.json cannot be read"):
        assert run_info(run.run_dir).inputs == []


def test_a_folder_has_the_version_that_stored_runs_know_it_by():
    for n in range(30):
        file = Path(script("", f"data/{n % 3}/{'out_' * (n < 2)}{n}.jpg"))
        file.write_bytes(bytes([n]) * n), os.utime(file, ns=(0, 10**18 + n))
    found = Hasher().of_folder(Path("data"), "*/*.jpg", ["out_*.jpg"])
    assert (found.size, found.stamp[:8], found.content[:8]) == (434, "b8a4a7a5", "9446c13a")
