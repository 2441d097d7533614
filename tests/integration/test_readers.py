"""What the real libraries read is among a run's inputs, also in workers and ranks."""

import os
import sys

import pytest

from tests.support import python, script
from tfruns_py import stale_runs, summarize_runs, train

pytestmark = pytest.mark.usefixtures("no_tensorflow")

IMPORTS = """
import cv2, h5py, numpy as np, pandas as pd, polars as pl, safetensors.numpy, safetensors.torch
import pyarrow.csv, pyarrow.feather, pyarrow.parquet as pq, torch
from PIL import Image
array, frame = np.zeros((2, 2), "uint8"), pd.DataFrame({"a": [1]})
"""
#: For each file: how it is written and how it is read, as `f`.
FILES = {
    "load.npy": ("np.save(f, array)", "np.load(f)"),
    "map.npy": ("np.save(f, array)", "np.load(f, mmap_mode='r')"),
    "map.bin": ("array.tofile(f)", "np.memmap(f)"),  # whose default is to read and write
    "from.bin": ("array.tofile(f)", "np.fromfile(f, 'uint8')"),
    "load.txt": ("np.savetxt(f, array)", "np.loadtxt(f)"),
    "pandas.csv": ("frame.to_csv(f)", "pd.read_csv(f)"),
    "fast.csv": ("frame.to_csv(f)", "pd.read_csv(f, engine='pyarrow')"),
    "pandas.parquet": ("frame.to_parquet(f)", "pd.read_parquet(f)"),
    "arrow.csv": ("frame.to_csv(f)", "pyarrow.csv.read_csv(f)"),
    "arrow.parquet": ("frame.to_parquet(f)", "pq.read_table(f)"),
    "arrow.feather": ("frame.to_feather(f)", "pyarrow.feather.read_feather(f)"),
    "parts/0.parquet": ("frame.to_parquet(f)", "pq.read_table('parts')"),
    "polars.csv": ("frame.to_csv(f)", "pl.scan_csv('pol*.csv').collect()"),
    "pil.png": ("Image.fromarray(array).save(f)", "Image.open(f).load()"),
    "cv.png": ("cv2.imwrite(f, array)", "cv2.imread(f)"),
    "model.pt": ("torch.save({}, f)", "torch.load(f)"),
    "mapped.pt": ("torch.save({}, f)", "torch.load(f, mmap=True)"),
    "n.safetensors": ("safetensors.numpy.save_file({}, f)", "safetensors.numpy.load_file(f)"),
    "t.safetensors": ("safetensors.torch.save_file({}, f)", "safetensors.torch.load_file(f)"),
    "data.h5": ("h5py.File(f, 'w').close()", "h5py.File(f)"),
}


def paths(run):
    return [each.path for each in run.inputs]


def test_each_librarys_files():
    os.mkdir("parts")
    write, read = ("\n".join(f"f = {n!r}; {own[i]}" for n, own in FILES.items()) for i in (0, 1))
    assert python("-c", IMPORTS + write).stderr == ""
    run = train(script(IMPORTS + read))
    assert (paths(run), run.output) == (sorted(FILES), "")
    assert not any(each.written_by for each in run.inputs)


def test_a_data_set_of_hugging_faces_is_known_by_its_files_also_once_it_is_cached():
    source = """
        import datasets
        rows = datasets.load_dataset("csv", data_files="a.csv")["train"]
        rows.map(lambda row: {"b": row["a"]}).shuffle()
    """
    script("a\n1\n2", "a.csv")
    first, second = train(script(source)), train("train.py")
    assert all("a.csv" in paths(run) for run in (first, second))
    assert (len(summarize_runs([first, second], by="script")), stale_runs().empty) == (1, True)
    script("a\n3\n4", "a.csv")
    assert list(stale_runs().changed) == [["a.csv"]] * 2


def test_a_new_file_counts_in_a_folder_that_a_library_reads_whole():
    source = """
        import datasets, polars, pyarrow.dataset, sklearn.datasets
        datasets.load_dataset("csv", data_dir="hub")["train"].shuffle()
        polars.scan_csv("polars/*.csv").collect()
        pyarrow.dataset.dataset("arrow", format="csv").to_table()
        sklearn.datasets.load_files("classes")
    """
    folders = ["arrow", "classes/cat", "hub", "polars"]
    for folder in folders:
        script("a\n1\n2", f"{folder}/0.csv"), script("a\n1\n2", f"{folder}/1.csv")
    train(script(source)), train("train.py")
    assert stale_runs().empty
    added = [script("a\n3", f"{folder}/b.csv") for folder in folders]
    assert list(stale_runs().changed) == [added] * 2


def test_a_loaders_workers_and_each_rank(monkeypatch):
    source = """
        import os, pathlib, torch.utils.data
        class Samples(list):
            def __getitem__(self, n):
                return pathlib.Path(f"data/{n % 2}/{n}.txt").read_text()
        list(torch.utils.data.DataLoader(Samples(range(200)), shuffle=True, num_workers=1))
        open(f"shard{os.environ['RANK']}.bin").read()
    """
    for n in range(200):
        script("1", f"data/{n % 2}/{n}.txt")
    script("0", "shard0.bin"), script("1", "shard1.bin"), script(source)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    run = train([*launcher, "--standalone", "--local-addr=127.0.0.1", "train.py"])
    assert paths(run) == ["data/0", "data/1", "shard0.bin", "shard1.bin"]
