import shutil

import pytest
from selenium import webdriver
from selenium.common import WebDriverException
from selenium.webdriver.support.wait import WebDriverWait

from tests.boards import label
from tests.services.proxies import Nginx
from tests.support import free_port, make_run
from tfruns_py import tensorboard

OFFLINE = {
    "app.normandy.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "toolkit.telemetry.enabled": False,
}


@pytest.fixture
def firefox(monkeypatch):
    """A real Firefox, which reaches only loopback. Any script error fails the test."""
    for name in ("SE_OFFLINE", "SE_AVOID_STATS", "MOZ_REMOTE_SETTINGS_DEVTOOLS"):
        monkeypatch.setenv(name, "true")
    options = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox-esr") or shutil.which("firefox")
    options.add_argument("--headless")
    options.enable_bidi = True
    options.preferences.update(OFFLINE)
    service = webdriver.FirefoxService(shutil.which("geckodriver"), port=free_port())
    faults = []
    with webdriver.Firefox(options, service) as browser:
        browser.set_window_size(1400, 1000)
        browser.script.add_javascript_error_handler(lambda error: faults.append(error.text))
        yield browser
    assert faults == []


def test_the_main_path_in_a_notebooks_frame(firefox, spawn):
    def until(condition):
        wait = WebDriverWait(firefox, 90, ignored_exceptions=[WebDriverException])
        return wait.until(lambda _: condition())

    def find(selector):
        return until(lambda: firefox.find_element("css selector", selector))

    def enter_board():
        firefox.switch_to.default_content()
        firefox.switch_to.frame(find("iframe"))

    runs = [make_run({"lr": n}, {"loss": [n, 0]}) for n in (1, 2)]
    with tensorboard("completed", host="127.0.0.1") as board:
        firefox.get(Nginx(spawn, 1).page(board._repr_html_(), "[::1]"))
        enter_board()
        until(lambda: label(runs[0]) in find("runs-selector").text)
