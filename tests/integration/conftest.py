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

    def stay_on_loopback(route):
        faults.append(route.request.url)
        route.abort()

    def is_outside(url):
        host = urlsplit(url).hostname
        return host not in (None, "localhost", "127.0.0.1", "::1") and not host.endswith(
            ".localhost"
        )

    with sync_playwright() as playwright:
        # Chromium's own requests pass by any route, so they go to a proxy that is not there.
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--proxy-server=127.0.0.1:1"]
        )
        page = browser.new_page(viewport={"width": 1400, "height": 800}, ignore_https_errors=True)
        page.context.route(is_outside, stay_on_loopback)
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
