"""No secret reaches a bucket, a board, or other users by way of a framework's own files."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.leaks import (
    AGAIN,
    ARGS,
    FLAGS,
    leaks_below,
    leaks_to_others,
    plant,
    planted_in,
    readable_by_others,
)
from tests.support import python, script, tfruns, wait_for
from tfruns_py import copy_run, train


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def leaks_in(minio, bucket):
    found = {key: planted_in(minio.read(f"{bucket}/{key}")) for key in minio.keys(bucket)}
    return {key: secrets for key, secrets in found.items() if secrets}


def test_a_bucket_gets_no_secret_and_another_machine_still_resumes(
    minio, bucket, machine, monkeypatch, tmp_path
):
    monkeypatch.setenv("TFRUNS_DIR", bucket)
    plant(monkeypatch), machine("a")
    run = train("train.py", FLAGS, args=ARGS, check=False)
    assert f"{run.id}/out/model.pkl" in minio.keys(bucket)

    machine("b"), shutil.rmtree("out")
    script("lr: 0.2\ndb:\n  password: planted0rotated\n", "config.yaml")
    flags = [f"--flag={name}={value}" for name, value in {**AGAIN, "verbose": 0}.items()]
    done = tfruns("resume", run.id, *flags)  # in a process that knows none of the secrets
    assert done.returncode == 0, done.stderr
    assert 'goes on from {"epoch": 3}' in done.stdout
    assert {"planted0rotated", "planted0constant"} <= planted_in(done.stdout)
    assert leaks_in(minio, bucket) == {}
    assert readable_by_others(tmp_path / "a") == readable_by_others(tmp_path / "b") == []

    machine("c")
    (copy,) = copy_run(run.id, tmp_path / "copies")
    assert (leaks_below(copy), (copy / "out/last.json").stat().st_mode & 0o777) == ({}, 0o600)


def test_a_live_run_uploads_its_files_masked(minio, bucket, monkeypatch):
    monkeypatch.setattr("tfruns_py.store.s3.store.INTERVAL_SECONDS", 0.1)
    monkeypatch.setattr("tfruns_py.store.s3.store._QUIET_SECONDS", 0)
    monkeypatch.setenv("HF_TOKEN", "planted0live")
    source = """
        import os, sys, time
        os.write(os.open("key", os.O_CREAT | os.O_WRONLY, 0o600), b"planted0" + b"key")
        open("args.txt", "w").write(os.environ["HF_TOKEN"])
        while not os.path.exists("seen"):
            time.sleep(0.02)
    """
    with ThreadPoolExecutor() as pool:
        pool.submit(train, script(source), runs_dir=bucket)
        try:
            wait_for(lambda: any(key.endswith("privacy.jsonl") for key in minio.keys(bucket)))
            assert any(key.endswith("args.txt") for key in minio.keys(bucket))
            assert leaks_in(minio, bucket) == {}
        finally:
            Path("seen").touch()


@pytest.mark.usefixtures("no_tensorflow")
def test_what_frameworks_save_is_masked_and_still_loads(tmp_path):
    source = """
        import hydra, tfruns_py, torch
        from omegaconf import OmegaConf
        from torch.utils.tensorboard import SummaryWriter

        @hydra.main(".", "config", None)
        def main(config):
            print(text := OmegaConf.to_yaml(config))
            with SummaryWriter("logs") as writer:
                writer.add_text("config", text)
                writer.add_hparams(dict(config), {"score": 1})
            torch.save({"config": dict(config), "weights": torch.ones(3)}, "model.pt")
            events = tfruns_py.run_dir().rglob("*tfevents*")
            assert not any(config.token.encode() in file.read_bytes() for file in events)
        main()
    """
    script("lr: 0.1\napi_key: planted0hydra\ntoken: null\n", "config.yaml")
    run = train(script(source), args=["token=planted0override"])
    assert any(name.endswith(".hydra/overrides.yaml") for name in run.provenance.files)
    assert leaks_to_others("tfruns") == {}
    (copy,) = copy_run(run, tmp_path / "copies")
    assert leaks_below(copy) == {}
    loads = f"import torch; print(torch.load({str(copy / 'model.pt')!r})['weights'].sum())"
    assert python("-c", loads).stdout == "tensor(3.)\n"
