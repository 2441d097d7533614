import compileall
import gc
import os
import shutil
import signal
import subprocess
import sys
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from tests.support import DATA, ROOT

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

_OUTSIDE = (
    "TFRUNS_",
    "AWS_",
    "SSH_",
    "JUPYTERHUB_",
    "TENSORBOARD_",
    "VSCODE_",
    "TERM_PROGRAM",
    "CODESPACES",
    "SLURM_",
    "RANK",
    "LOCAL_RANK",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "COLUMNS",
)
# So that no test, whatever URL it names, reaches past loopback.
_NO_CLOUD = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "offline",
}


def pytest_configure():
    os.environ["OMP_NUM_THREADS"] = "1"  # or the libraries' idle threads spin on the workers' cores
    # As an install would. Under PYTHONDONTWRITEBYTECODE, each process would compile it anew.
    compileall.compile_dir(ROOT / "tfruns_py", quiet=1)


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.get_closest_marker("timeout") is None)


def pytest_collection_finish():
    """Or a fifth of a worker's time goes on looking for garbage among the libraries' objects."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Each test has an empty project, cache and temporary folder, and opens no browser."""
    for name in [name for name in os.environ if name.startswith(_OUTSIDE)]:
        monkeypatch.delenv(name)
    (tmp_path / "project").mkdir()
    temp = tempfile.mkdtemp(dir="/tmp")  # short enough for the paths of sockets
    for name, value in _NO_CLOUD.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("TFRUNS_DATABASE_URL", os.environ.get("TEST_DATABASE_URL", ""))
    monkeypatch.setenv("BROWSER", "true")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("TMPDIR", temp)
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr("sys.argv", ["train.py"])
    monkeypatch.setattr("sys.excepthook", sys.excepthook)
    monkeypatch.chdir(tmp_path / "project")
    # A background job ignores Ctrl-C and nohup a hangup, and our children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield tmp_path / "project"
    shutil.rmtree(temp, ignore_errors=True)


@pytest.fixture
def r_runs(project):
    return shutil.copytree(DATA / "r_tfruns" / "runs", project / "runs")


@pytest.fixture
def spawn():
    """Starts a process in a session of its own, and kills it after the test."""
    started = []

    def start(*words, **options):
        options = {"stdin": subprocess.DEVNULL, "start_new_session": True, **options}
        started.append(subprocess.Popen([str(word) for word in words], **options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
