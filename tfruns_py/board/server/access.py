"""Who gets an answer: holders of the token, and no other web site through their browsers."""

import contextlib
import hashlib
import hmac
import ipaddress
import socket
from collections.abc import Iterable
from urllib.parse import urlencode, urlsplit
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug import Request, Response

from tfruns_py.board.settings import Settings

_SIGN_IN = """<!doctype html><title>TensorBoard</title>
<form style="margin: 20vh auto; width: fit-content; font: 16px system-ui">
<label>This board needs a token <input name="token" type="password" autofocus></label>
<button>Open</button></form>"""


def guarded(app: WSGIApplication, settings: Settings) -> WSGIApplication:
    def guard(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        return (_own_answer(Request(environ), settings) or app)(environ, start_response)

    return guard


def _own_answer(request: Request, settings: Settings) -> Response | None:
    if request.path in ("/health", f"{settings.path_prefix}/health"):
        return Response("ok")
    # A link or a notebook's frame may lead to the front page, but all else comes from that page.
    is_front_page = request.method == "GET" and request.path.rstrip("/") == settings.path_prefix
    if request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and not is_front_page:
        return Response("This board does not answer to other sites.", 403)
    if settings.token:
        return _ask_for_token(request, settings.token, is_front_page)
    if not _is_our_name(request, settings):
        return Response("With no token, this board answers only to its own name or address.", 403)
    return None


def _ask_for_token(request: Request, token: str, is_front_page: bool) -> Response | None:
    # Cookies do not keep to a port, so each board's has a name of its own.
    cookie = f"tfruns-{request.environ['SERVER_PORT']}"
    digest = hashlib.sha256(token.encode()).hexdigest()
    if is_front_page and _is_same(request.args.get("token", ""), token):
        rest = urlencode([item for item in request.args.items(multi=True) if item[0] != "token"])
        page = "." if request.path.endswith("/") else request.path.rpartition("/")[2]
        answer = Response(status=303, headers={"Location": f"{page}/?{rest}".rstrip("?")})
        is_https = request.headers.get("X-Forwarded-Proto") == "https"
        answer.set_cookie(cookie, digest, httponly=True, samesite="Lax", secure=is_https)
        return answer
    has_header = _is_same(request.headers.get("Authorization", ""), f"Bearer {token}")
    if has_header or _is_same(request.cookies.get(cookie, ""), digest):
        return None
    return Response(_SIGN_IN, 401, {"WWW-Authenticate": "Bearer"}, mimetype="text/html")


def _is_our_name(request: Request, settings: Settings) -> bool:
    """Whether the request names this host, or a proxy. That keeps DNS rebinding out."""
    with contextlib.suppress(ValueError):
        host = urlsplit(f"//{request.host}")
        name = host.hostname or ""
        if settings.is_proxied and str(host.port or 80) != request.environ["SERVER_PORT"]:
            return True
        if "." not in name or name in (settings.host, socket.gethostname().lower()):
            return True
        return bool(ipaddress.ip_address(name))
    return False


def _is_same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())
