"""What a run writes in its project stays there, and is kept in the run too."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import age, script, tfruns, wait_for
from tfruns_py import TfrunsError, ls_runs, set_better, start_run, tag_runs, train


def kept(run):
    return {name: file.read_text() for name, file in run.provenance.files.items()}


def test_each_run_reads_the_data_and_keeps_its_own_model():
    script("rows", "data/train.csv")
    source = 'N = 0\nopen("model.pt", "w").write(open("data/train.csv").read() + str(N))'
    runs = [train(script(source), {"N": n}) for n in (1, 2)]
    assert [kept(run) for run in runs] == [{"model.pt": "rows1"}, {"model.pt": "rows2"}]
    assert Path("model.pt").read_text() == "rows2"
    assert os.listdir("tfruns/.writing") == []


def test_only_the_runs_own_work_is_kept(tmp_path):
    script("old", "data/opened.bin")
    script("old", "raw/moved.bin")
    age("data/opened.bin", "raw/moved.bin")
    source = f"""
        import os, pathlib, shutil, tempfile, numpy
        open("data/opened.bin", "r+").close()
        os.rename("raw", "cooked")
        for name in (".env", "draft", "gone", {str(tmp_path / "outside")!r}):
            open(name, "w").write(name)
        os.replace("draft", "final")
        os.remove("gone")
        os.makedirs("unfinished/deep")
        pathlib.Path("unfinished/deep/a").write_text("a")
        pathlib.Path("unfinished/b").write_text("b")
        os.rename("unfinished", "checkpoint")
        with tempfile.NamedTemporaryFile("w", delete=False) as file:
            file.write("far")
        shutil.move(file.name, "moved")
        os.chdir("data")
        numpy.savetxt("scores.txt", [1], fmt="%d")
    """
    assert kept(train(script(source))) == {
        "checkpoint/b": "b",
        "checkpoint/deep/a": "a",
        "data/scores.txt": "1\n",
        "final": "draft",
        "moved": "far",
    }


def test_a_temporary_file_does_not_make_its_folder_the_runs_work():
    script("rows", "data/train.csv")
    source = "import os, tempfile; tempfile.TemporaryFile(dir='data'); os.utime('data/train.csv')"
    assert kept(train(script(source))) == {}


def test_a_killed_scripts_files_are_kept():
    source = "import os\nopen('model.pt', 'w').write('so far')\nos.kill(os.getpid(), 9)"
    assert kept(train(script(source), check=False)) == {"model.pt": "so far"}


def test_what_passes_a_limit_is_named(monkeypatch, capfd):
    monkeypatch.setenv("TFRUNS_KEEP_MB", "1")
    source = """
        import os, time
        os.mkdir("images")
        for number in range(1100):
            open(f"images/{number}", "w").close()
        for name, size in (("older", 600_000), ("newer", 600_000), ("huge", 2_000_000)):
            open(name, "w").write("x" * size)
            time.sleep(0.02)
    """
    run = train(script(source))
    assert list(kept(run)) == ["newer"]
    assert sorted(run.provenance.files_left_out) == ["huge", "images/", "older"]
    said = f"huge is not kept in run {run.id}: its 2.0 MB would pass the limit of 1 MB"
    assert said in capfd.readouterr().err
    assert "it got more than 1,000 files" in tfruns("show").stdout
    monkeypatch.setenv("TFRUNS_KEEP_MB", "1GB")
    with pytest.raises(TfrunsError, match="TFRUNS_KEEP_MB must be a whole number"):
        train("train.py")


@pytest.mark.parametrize("first_to_end", ["a", "b"])
def test_a_file_that_another_live_run_overwrote_is_not_kept(first_to_end):
    source = """
        import os, pathlib, time
        NAME = ""
        pathlib.Path("model.pt").write_text(NAME)
        pathlib.Path(f".{NAME}-wrote").touch()
        while not os.path.exists(f".{NAME}-may-end"):
            time.sleep(0.01)
    """
    script(source)
    with ThreadPoolExecutor() as pool:
        runs = {}
        for name in "ab":
            runs[name] = pool.submit(train, "train.py", {"NAME": name})
            wait_for(Path(f".{name}-wrote").exists)
        for name in sorted(runs, key=lambda name: name != first_to_end):
            Path(f".{name}-may-end").touch()
            runs[name] = runs[name].result()
    assert (kept(runs["a"]), kept(runs["b"])) == ({}, {"model.pt": "b"})
    assert runs["a"].provenance.files_left_out == {"model.pt": f"run {runs['b'].id} wrote it too"}
    assert os.listdir("tfruns/.writing") == []


def test_a_file_in_the_run_directory_is_never_overwritten():
    source = """
        from tfruns_py import run_dir
        (run_dir() / "a").write_text("inside")
        open("a", "w").write("outside")
    """
    run = train(script(source))
    assert (kept(run), list(run.provenance.files_left_out)) == ({"a": "inside"}, ["a"])


def test_a_start_run_block_keeps_what_was_written_in_it():
    Path("before").write_text("1")
    with start_run() as run:
        Path("during").write_text("2")
    Path("after").write_text("3")
    assert kept(run) == {"during": "2"}


@pytest.mark.parametrize("store", ["tfruns", "out/all/runs", "."])
def test_what_we_write_in_the_store_during_a_block_is_not_its_work(store, monkeypatch):
    monkeypatch.setenv("TFRUNS_DIR", store)
    script("open('other.pt', 'w').write('other')")
    own = [Path(store, name) for name in ("model.pt", "exp/model.pt", "exp/.metadata")]
    with start_run() as run:
        Path(store, "runs.db").write_text("no database" * 100)
        tag_runs(train("train.py"), add="baseline")
        set_better(higher="score")
        assert len(ls_runs()) == 2
        for file in own:
            script("own", str(file))
    assert set(map(Path, run.provenance.files)) == set(own)


def test_50000_data_files_and_a_venv_are_neither_listed_by_the_script_nor_copied(
    project, monkeypatch
):
    for folder in ("data", ".venv/lib/site-packages"):
        os.makedirs(folder)
    for number in range(50_000):
        os.close(os.open(f"data/{number}.json", os.O_CREAT))
    script("", ".venv/lib/site-packages/library.py")
    spy = f"""
        import os, sys
        def spy(event, details):
            if event in ("os.scandir", "os.listdir") and "data" in str(details[0]).split(os.sep):
                os.mkdir({str(project / "listed")!r})
        sys.addaudithook(spy)
    """
    script(spy, ".venv/lib/site-packages/sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", str(project / ".venv/lib/site-packages"))
    reading = "import library\nfor n in range(100): open(f'data/{n}.json').close()"
    train(script(reading))
    assert not Path("listed").exists()
    assert [f.name for f in Path("tfruns").glob("*/tfruns.d/source/**/*")] == ["train.py"]
    train(script("import os; os.listdir('data')"))
    assert Path("listed").exists()


def test_a_hidden_file_is_kept_if_it_is_a_part_of_a_folder():
    source = """
        import os
        for name in ("ckpt/.metadata", ".history", ".cache/a", "ckpt/.cache/a"):
            os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
            open(name, "w").close()
    """
    assert list(train(script(source)).provenance.files) == ["ckpt/.metadata"]
