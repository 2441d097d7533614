"""What may stand between a browser and a board: an nginx and a JupyterHub, both on loopback."""

import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import psutil

from tests.boards import status
from tests.support import ROOT, command, free_port, listens, wait_for

_NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
    access_log access.log; default_type text/html;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
    scgi_temp_path .;
    server {{
        listen 127.0.0.1:{tls} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
        {location}
    }}
    server {{
        listen 127.0.0.1:{forwarded};
        location / {{ proxy_pass http://127.0.0.1:{board}; proxy_set_header Host $http_host; }}
    }}
    server {{ listen 127.0.0.1:{pages}; listen [::1]:{pages}; root .; }}
}}
"""


class Nginx:
    """Has three ports: `tls`, set up as in the docs, `forwarded` as by SSH, and one for `pages`."""

    def __init__(self, spawn, board_port, strips_prefix=False):
        self.tls, self.forwarded, self.pages = free_port(), free_port(), free_port()
        self.folder = Path("nginx").absolute()
        self.folder.mkdir()
        docs = (ROOT / "docs" / "guides" / "team.md").read_text()
        location = re.search(r"```nginx\n(.*?)```", docs, re.DOTALL)[1]
        location = location.replace(":6006", f":{board_port}{'/' * strips_prefix}")
        settings = _NGINX.format(location=location, board=board_port, **vars(self))
        (self.folder / "nginx.conf").write_text(settings)
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", "key.pem"]
        certificate = ["-x509", "-nodes", "-subj", "/CN=board.localhost", "-out", "cert.pem"]
        command("openssl", "req", *key, *certificate, cwd=self.folder).check_returncode()
        spawn("nginx", "-e", "stderr", "-p", self.folder, "-c", "nginx.conf")
        wait_for(lambda: listens(self.pages))

    def page(self, html, host):
        """The URL of a new page with this content."""
        name = f"{len(list(self.folder.iterdir()))}.html"
        (self.folder / name).write_text(f"<!doctype html>{html}")
        return f"http://{host}:{self.pages}/{name}"


@contextlib.contextmanager
def jupyterhub(folder):
    """Yields its URL. It lets in any name, and gives each a JupyterLab in the current folder."""
    url = f"http://127.0.0.1:{free_port()}"
    offline = ["news_url=None", "extension_manager=readonly"]
    offline += ["check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    settings = {
        "JupyterHub": {
            "bind_url": url,
            "hub_bind_url": f"http://127.0.0.1:{free_port()}",
            "authenticator_class": "dummy",
            "spawner_class": "simple",
            "log_level": "WARN",
        },
        "Authenticator": {"allow_all": True},
        "ConfigurableHTTPProxy": {"api_url": f"http://127.0.0.1:{free_port()}"},
        "Spawner": {
            "cmd": [sys.executable, "-m", "jupyterhub.singleuser", "--allow-root"],
            "args": ["--log-level=WARN", *(f"--LabApp.{option}" for option in offline)],
            "env_keep": list(os.environ),
            "notebook_dir": os.getcwd(),
            "http_timeout": 240,
        },
        "SimpleLocalProcessSpawner": {"home_dir_template": str(folder / "{username}")},
    }
    folder.mkdir()
    (folder / "hub.json").write_text(json.dumps(settings))
    hub = psutil.Popen(
        [sys.executable, "-m", "jupyterhub", "-f", "hub.json"], cwd=folder, stdin=subprocess.DEVNULL
    )
    try:
        port = int(url.rpartition(":")[2])
        wait_for(lambda: listens(port) and status(f"{url}/hub/health") == 200, 120)
        yield url
    finally:
        for process in [hub, *hub.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        hub.wait()
