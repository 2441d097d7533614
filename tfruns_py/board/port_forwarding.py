"""How the user's browser gets to a board: directly, through Jupyter's proxy, or over SSH."""

import contextlib
import getpass
import ipaddress
import os
import platform
import shlex
import sys
from urllib.parse import urlencode, urlsplit

from tfruns_py.display import in_notebook


def proxy_template() -> str | None:
    """The board's address as a notebook's page knows it, with `%PORT%` for the port."""
    hub = os.environ.get("JUPYTERHUB_SERVICE_PREFIX")
    return os.environ.get("TENSORBOARD_PROXY_URL") or (hub and f"{hub.rstrip('/')}/proxy/%PORT%/")


def public_url(url: str) -> str:
    """The board's URL as the user's browser must spell it, which may be through a proxy."""
    template, parts = proxy_template(), urlsplit(url)
    if not template:
        return parts.path if f"/proxy/absolute/{parts.port}/" in parts.path else url
    base = template.replace("%PORT%", str(parts.port)).rstrip("/")
    if f"{base}/".endswith(parts.path):
        return f"{base}/"
    return parts.path if f"/proxy/absolute/{parts.port}/" in parts.path else base + parts.path


def with_token(url: str, token: str | None) -> str:
    return f"{url}?{urlencode({'token': token})}" if token else url


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def tunnel_command(port: int) -> str | None:
    """What to run on the user's own machine, if this is another one."""
    connection = os.environ.get("SSH_CONNECTION", "").split()
    is_job = "SLURM_JOB_ID" in os.environ
    if not (is_job or len(connection) == 4):
        return None
    user, node = getpass.getuser(), platform.node()
    words = ["ssh", "-N", "-L", f"{port}:localhost:{port}"]
    if is_job:  # the job inherits the connection to the login node
        login = os.environ.get("SLURM_SUBMIT_HOST", node)
        jump = [] if login == node else ["-J", f"{user}@{login}"]
        return shlex.join([*words, *jump, f"{user}@{node}"])
    address, ssh_port = connection[2:]
    return shlex.join(
        [*words, *([] if ssh_port == "22" else ["-p", ssh_port]), f"{user}@{address}"]
    )


def notebook_cell() -> tuple[str, str] | None:
    """What tells the running cell from the others, and this execution of it from earlier ones."""
    shell = in_notebook() and "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    if not hasattr(shell, "get_parent"):
        return None
    request = shell.get_parent()  # type: ignore[union-attr]
    cell = request.get("metadata", {}).get("cellId") or request.get("content", {}).get("code", "")
    return cell, request.get("header", {}).get("msg_id", "")
