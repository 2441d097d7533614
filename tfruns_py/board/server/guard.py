"""Keeping other web sites from reading or changing a board through the user's browser."""

from collections.abc import Iterable
from urllib.parse import urlsplit
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug import Request, Response

from tfruns_py.board.orders import Orders

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


def guarded(app: WSGIApplication, orders: Orders) -> WSGIApplication:
    def guard(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        return (_refusal(Request(environ), orders) or app)(environ, start_response)

    return guard


def _refusal(request: Request, orders: Orders) -> Response | None:
    # A site can point its own name at 127.0.0.1, but has to name our port. A proxy names its own.
    host = urlsplit(f"//{request.host}")
    is_through_proxy = orders.is_proxied and str(host.port) != request.environ["SERVER_PORT"]
    if host.hostname not in _LOOPBACK_NAMES and not is_through_proxy:
        return Response("This board answers only to the name localhost.", 403)
    # A link or a notebook's frame may lead to the front page, but all else comes from that page.
    is_front_page = request.method == "GET" and request.path.rstrip("/") == orders.path_prefix
    if request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and not is_front_page:
        return Response("This board does not answer to other sites.", 403)
    return None
