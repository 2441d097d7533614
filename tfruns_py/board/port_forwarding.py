"""How the user's browser reaches a board: directly, through a proxy or an editor, or over SSH."""

import contextlib
import getpass
import html
import ipaddress
import os
import platform
import secrets
import shlex
import sys
from urllib.parse import urlencode, urlsplit

from tfruns_py.display import has_browser, in_notebook

_FRAME = (
    '<iframe {source} title="TensorBoard" width="100%" height="800" style="border: 0"></iframe>'
)
_COLAB_SCRIPT = """<script>
(async (frame) => {{
  const proxy = await google.colab.kernel.proxyPort({port}, {{cache: true}});
  frame.src = new URL(frame.dataset.path, proxy);
}})(document.getElementById("{id}"));
</script>"""


def in_colab() -> bool:
    return "google.colab" in sys.modules


def in_vs_code_terminal() -> bool:
    """Whether VS Code forwards the ports that we print. It does not from a Slurm job's node."""
    return os.environ.get("TERM_PROGRAM") == "vscode" and "SLURM_JOB_ID" not in os.environ


def can_open_browser() -> bool:
    """On a remote machine, VS Code sets `$BROWSER` to a program that opens the user's own."""
    is_from_editor = in_vs_code_terminal() and "BROWSER" in os.environ and not in_notebook()
    return is_from_editor or has_browser()


def has_proxy() -> bool:
    """Whether the environment forwards ports itself, as JupyterHub, Colab and Codespaces do."""
    return bool(proxy_template() or in_colab() or os.environ.get("CODESPACES"))


def proxy_template() -> str | None:
    """Return the URL of the environment's proxy, with `%PORT%` in place of the board's port."""
    hub = os.environ.get("JUPYTERHUB_PUBLIC_URL") or os.environ.get("JUPYTERHUB_SERVICE_PREFIX")
    return (
        os.environ.get("TENSORBOARD_PROXY_URL")
        or os.environ.get("VSCODE_PROXY_URI", "").replace("{{port}}", "%PORT%")
        or (hub and f"{hub.rstrip('/')}/proxy/%PORT%/")
    )


def public_url(url: str) -> str:
    """Return the board's URL for the user's browser, which may go through a proxy."""
    template, parts = proxy_template(), urlsplit(url)
    base = (template or "").replace("%PORT%", str(parts.port)).rstrip("/")
    if template and f"{base}/".endswith(parts.path):
        return f"{base}/"
    if f"/proxy/absolute/{parts.port}/" in parts.path:
        return parts.path
    return base + parts.path if template else url


def with_token(url: str, token: str | None) -> str:
    return f"{url}?{urlencode({'token': token})}" if token else url


def inline_frame(url: str, invitation: str) -> str:
    """Return the HTML that shows the board at `url` in a notebook."""
    query = f"invitation={invitation}"
    if in_colab():  # there, only JavaScript in the page can find out the board's address
        parts, name = urlsplit(url), f"tfruns-{secrets.token_hex(8)}"
        path = html.escape(f"{parts.path}?tensorboardColab=true&{query}")
        frame = _FRAME.format(source=f'id="{name}" data-path="{path}"')
        return frame + _COLAB_SCRIPT.format(port=parts.port, id=name)
    link = html.escape(public_url(url))
    frame = _FRAME.format(source=f'src="{link}?{query}"')
    return f'{frame}<a href="{link}" target="_blank" rel="noopener">Open in a new tab</a>'


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def tunnel_command(port: int) -> str | None:
    """Return the SSH command that the user needs to reach this port, if one is needed."""
    connection = os.environ.get("SSH_CONNECTION", "").split()
    is_job = "SLURM_JOB_ID" in os.environ
    if not (is_job or len(connection) == 4) or has_proxy() or in_vs_code_terminal():
        return None
    user, node = getpass.getuser(), platform.node()
    words = ["ssh", "-N", "-L", f"{port}:localhost:{port}"]
    if is_job:  # the job inherits the connection to the login node
        login = os.environ.get("SLURM_SUBMIT_HOST", node)
        jump = [] if login == node else ["-J", f"{user}@{login}"]
        return shlex.join([*words, *jump, f"{user}@{node}"])
    address, ssh_port = connection[2:]
    options = [] if ssh_port == "22" else ["-p", ssh_port]
    return shlex.join([*words, *options, f"{user}@{address}"])


def notebook_cell() -> tuple[str, str] | None:
    """Return an id for the running notebook cell, and an id for this execution of it."""
    shell = in_notebook() and "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    if not hasattr(shell, "get_parent"):
        return None
    request = shell.get_parent()  # type: ignore[union-attr]
    cell = request.get("metadata", {}).get("cellId") or request.get("content", {}).get("code", "")
    return cell, request.get("header", {}).get("msg_id", "")
