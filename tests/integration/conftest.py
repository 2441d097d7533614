import shutil
import sys
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

from tests.services.servers import Minio, Postgres
from tests.support import script

sys.modules["tensorflow"] = None  # the scripts under test import it, and the tests need not


@pytest.fixture
def no_tensorflow(tmp_path, monkeypatch):
    """As on most PyTorch users' machines. PyTorch's writer would spend seconds importing it."""
    script("import sys; sys.modules['tensorflow'] = None", tmp_path / "site" / "sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("KERAS_BACKEND", "torch")


@pytest.fixture
def mlflow_in_a_folder(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "mlruns")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")


@pytest.fixture
def page():
    """A page in Chromium. Any script error, or any request that leaves loopback, fails the test."""
    faults = []

    def note_if_outside(request):
        host = urlsplit(request.url).hostname or "localhost"
        if host not in ("localhost", "127.0.0.1", "::1") and not host.endswith(".localhost"):
            faults.append(request.url)

    with sync_playwright() as playwright:
        # Any address but loopback goes to a proxy that is not there. To refuse it with
        # Playwright's `route` would turn off the cache, and TensorBoard's script is large.
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--proxy-server=127.0.0.1:1"]
        )
        page = browser.new_page(viewport={"width": 1400, "height": 800}, ignore_https_errors=True)
        page.context.on("request", note_if_outside)
        page.on("pageerror", lambda error: faults.append(error.stack))
        yield page
        browser.close()
    assert faults == []


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def bucket(minio, project, monkeypatch):
    """The URL of a new, empty bucket."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.endpoint)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(project.with_name("aws-config")))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(project.with_name("aws-credentials")))
    return minio.new_bucket()


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """`machine("a")` moves to another machine, which is to say another cache."""
    return lambda name: monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / name))
