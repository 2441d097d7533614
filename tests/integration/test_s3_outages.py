"""Whatever S3 or its keys do, training goes on, and the run arrives in the end."""

import contextlib
import json
import os
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.services.servers import KEY, SECRET
from tests.support import ids, make_run, script, tfruns, wait_for
from tfruns_py import StoreError, copy_run, log_metrics, ls_runs, start_run, train
from tfruns_py.store.s3 import bucket as s3, mirror, store as s3_store


@pytest.fixture(autouse=True)
def store(bucket, monkeypatch):
    monkeypatch.setenv("TFRUNS_DIR", bucket)
    monkeypatch.setattr(s3_store, "INTERVAL_SECONDS", 0.1)


@contextlib.contextmanager
def outage(minio):
    """Patience is short only meanwhile, since a sound server on a loaded machine needs more."""
    with minio.frozen(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(s3, "PATIENCE_SECONDS", 2)
        patch.setattr(s3_store, "_GRACE_SECONDS", 0.5)
        yield


def test_a_server_that_never_answers_holds_a_run_up_for_a_stated_time(minio, machine, capsys):
    ls_runs()
    with outage(minio):
        run = train(script("open('model.pt', 'wb').write(bytes(40 * 2**20))"))
        assert time.time() - run["end"].timestamp() < 10
        assert f"Run {run.id} is safe in {run.run_dir}" in capsys.readouterr().err
        with pytest.raises(StoreError, match="No answer in 2 seconds"):
            ls_runs()
    assert "Finished uploading 1 run" in tfruns("ls").stderr
    machine("other")
    assert ids(ls_runs("completed")) == [run.id]


def test_a_large_upload_that_stalls_does_not_hold_up_the_end(minio, bucket, monkeypatch):
    began, send = threading.Event(), s3.Bucket.upload

    def watched(self, file, name, size):
        began.set() if name == "model.pt" else None
        send(self, file, name, size)

    monkeypatch.setattr(s3.Bucket, "upload", watched)
    with outage(minio), start_run() as run:
        (run.run_dir / "model.pt").write_bytes(bytes(20 * 2**20))
        assert began.wait(30)
        ended = time.monotonic()
    assert time.monotonic() - ended < 10
    assert ids(ls_runs("completed")) == [run.id]
    assert f"{run.id}/model.pt" in minio.keys(bucket)


def keys_in_a_file(are_good):
    secret = SECRET if are_good else "stale"
    Path(os.environ["AWS_SHARED_CREDENTIALS_FILE"]).write_text(
        f"[default]\naws_access_key_id = {KEY}\naws_secret_access_key = {secret}\n"
    )


def keys_from_a_program(are_good):
    expiry = datetime.now(UTC) + timedelta(minutes=5 if are_good else -5)
    keys = {"AccessKeyId": KEY, "SecretAccessKey": SECRET, "Expiration": expiry.isoformat()}
    Path("keys.json").write_text(json.dumps({"Version": 1, **keys}))
    if not (config := Path(os.environ["AWS_CONFIG_FILE"])).exists():
        config.write_text(f"[default]\ncredential_process = cat {Path.cwd()}/keys.json\n")


@pytest.mark.parametrize("give_keys", [keys_in_a_file, keys_from_a_program])
def test_keys_that_expire_and_are_renewed(give_keys, minio, bucket, monkeypatch, capsys):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID"), monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    give_keys(True)
    with start_run() as run:
        wait_for(lambda: f".index/{run.id}" in minio.keys(bucket))
        give_keys(False)
        wait_for(lambda: log_metrics(loss=1) or "Training goes on" in capsys.readouterr().err)
        log_metrics(late=1)
        give_keys(True)
        wait_for(lambda: b"late" in minio.read(f"{bucket}/{run.id}/tfruns.d/results.json"))

    give_keys(False)
    result = tfruns("train", script("print('trained')"))
    assert (result.returncode, result.stdout) == (0, "trained\n")
    assert ("is safe in" in result.stderr, "Traceback" in result.stderr) == (True, False)
    give_keys(True)
    assert len(ls_runs("completed")) == 2


def test_a_program_that_is_slow_to_give_keys_is_named_as_the_cause(monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID"), monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setattr(s3, "PATIENCE_SECONDS", 2)
    Path(os.environ["AWS_CONFIG_FILE"]).write_text("[default]\ncredential_process = sleep 10\n")
    with pytest.raises(StoreError, match="No answer in 2 seconds while looking for credentials"):
        ls_runs()


def test_a_copy_that_is_cut_off_says_that_it_will_be_sent(minio, bucket, monkeypatch):
    run_dir, finish = make_run(runs_dir="local"), mirror.Upload.finish

    def in_an_outage(self):
        with outage(minio):
            finish(self)

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="next uses the store"):  # noqa: PT012
        patch.setattr(mirror.Upload, "finish", in_an_outage)
        copy_run(run_dir, bucket)
    assert ids(ls_runs()) == [run_dir.name]
    assert f"{run_dir.name}/tfruns.d/run.json" in minio.keys(bucket)


@pytest.mark.parametrize("attempts", [1, 3])
def test_slow_down_is_retried_as_often_as_the_aws_settings_say(attempts, monkeypatch):
    seen = []

    class Busy(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.path)
            body = b"<Error><Code>SlowDown</Code><Message>Reduce your rate.</Message></Error>"
            self.send_response(503)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Busy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", str(attempts))
        with pytest.raises(StoreError, match="Reduce your rate"):
            ls_runs()
        server.shutdown()
    assert len(seen) == attempts
