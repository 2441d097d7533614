"""Decides who gets an answer: the owner or holders of the token, and never another website.

Any site can show the board in a frame, and could trick the user into a click there. So a browser
must send the board's cookie to change anything. In another site's frame it does not send the
cookie, unless the frame was opened with the token or an invitation, as a notebook's frame is.
"""

import contextlib
import hashlib
import hmac
import ipaddress
import json
import os
import socket
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, urlencode, urlsplit
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug import Request, Response
from werkzeug.http import dump_cookie

from tfruns_py.board.connections import user_at
from tfruns_py.board.settings import Settings

_SIGN_IN = """<!doctype html><html lang="en"><title>TensorBoard</title>
<meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark">
<form method="post" style="margin: 20vh auto; max-width: 30em; font: 16px/1.5 system-ui">
<p role="alert"><b>{fault}</b></p>
<label>This board needs a token <input name="token" type="password" autofocus></label>
<button>Open</button>
<p>Whoever started the board has it. It is the value of <code>TFRUNS_TOKEN</code> there, or else
it is new at each start: it was printed with the board's address, and in Python it is
<code>board.token</code>.</p></form>"""
_NOT_THE_OWNER = (
    "This board answers only the user who started it. To let in others, or a proxy or tunnel that"
    " runs as another user, start it with --token, or with token=True in Python."
)
_UNKNOWN_NAME = (
    "With no token, this board answers only to its own name or address. To reach it by another,"
    " start it with --token, or with --no-token behind a proxy that authenticates."
)
_NO_COOKIE = "Nothing can be changed from another site's page. Open the board in a tab of its own."
_CHANGING_ROUTE = "/plugin/runs/act"
_LONGEST_FORM = 10_000


def guarded(app: WSGIApplication, settings: Settings) -> WSGIApplication:
    used: dict[str, Request] = {}

    def is_invited(request: Request) -> bool:
        """An invitation works once, and not for another user, who may have read it in `ps`."""
        given = request.args.get("invitation", "")
        if not (given and _is_same(given, settings.invitation(given.partition("-")[0]))):
            return False
        user = _user_of(request)
        return (user is None or user == os.geteuid()) and used.setdefault(given, request) is request

    def guard(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request = Request(environ)
        has_invitation = is_invited(request)
        if answer := _intercept(request, settings, has_invitation):
            return answer(environ, start_response)
        if settings.token or _has_cookie(request, settings):
            return app(environ, start_response)
        cookies = _cookies(request, settings, has_invitation)

        def start_with_cookie(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
            return start_response(status, headers + cookies, *error)

        return app(environ, start_with_cookie)

    return guard


def _user_of(request: Request) -> int | None:
    return user_at(request.environ["werkzeug.socket"])


def _intercept(request: Request, settings: Settings, is_invited: bool) -> Response | None:
    """Return the response for a request that must not reach TensorBoard, or else None."""
    if request.path in ("/health", f"{settings.path_prefix}/health"):
        return Response("ok")
    if settings.is_for_owner and _user_of(request) != os.geteuid():
        return Response(_NOT_THE_OWNER, 403)
    # Another site may link to the front page or frame it. All other requests come from that page.
    is_front_page = request.path.rstrip("/") == settings.path_prefix
    is_link = is_front_page and request.method == "GET"
    if request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and not is_link:
        return Response("This board does not answer to other sites.", 403)
    if settings.token:
        return _ask_for_token(request, settings, is_front_page, is_invited)
    if not _is_our_name(request, settings):
        return Response(_UNKNOWN_NAME, 403)
    is_change = request.path.rstrip("/").endswith(_CHANGING_ROUTE) and request.origin
    if is_change and not (settings.trusts_frames or _has_cookie(request, settings)):
        return Response(json.dumps({"error": _NO_COOKIE}), 403, mimetype="application/json")
    return None


def _ask_for_token(
    request: Request, settings: Settings, is_front_page: bool, is_invited: bool
) -> Response | None:
    token = str(settings.token).strip()
    is_form = is_front_page and 0 < (request.content_length or 0) < _LONGEST_FORM
    given = is_front_page and (request.form if is_form else request.args).get("token")
    if is_invited or (given and _is_same(given.strip(), token)):
        pairs = request.args.items(multi=True)
        rest = urlencode([pair for pair in pairs if pair[0] not in ("token", "invitation")])
        page = "" if request.path.endswith("/") else quote(f"{request.path.rpartition('/')[2]}/")
        location = ("Location", f"./{page}?{rest}".rstrip("?"))  # a proxy may add to the path
        return Response(status=303, headers=[location, *_cookies(request, settings, True)])
    if not given and (_has_header(request, token) or _has_cookie(request, settings)):
        return None
    page = _SIGN_IN.format(fault="That token is wrong." if given else "")
    return Response(page, 401, {"WWW-Authenticate": "Bearer"}, mimetype="text/html")


def _has_header(request: Request, token: str) -> bool:
    """Whether the token is in the header, in Latin-1 as Python sends it or UTF-8 as curl does."""
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    forms = token, token.encode().decode("latin-1")
    return scheme.lower() == "bearer" and any(_is_same(given.strip(" \t"), f) for f in forms)


def _cookie(request: Request, settings: Settings) -> tuple[str, str]:
    """Return the cookie's name and value. The name has the port, since cookies ignore ports."""
    name = f"tfruns-{request.environ['SERVER_PORT']}{quote(settings.path_prefix, safe='')}"
    return name, hashlib.sha256((settings.token or "").encode()).hexdigest()


def _has_cookie(request: Request, settings: Settings) -> bool:
    name, value = _cookie(request, settings)
    return any(_is_same(given, value) for given in request.cookies.getlist(name))


def _cookies(request: Request, settings: Settings, is_invited: bool) -> list[tuple[str, str]]:
    """Return the headers that set the cookie. In a frame, it is partitioned by the outer site."""
    name, value = _cookie(request, settings)
    is_https = request.headers.get("X-Forwarded-Proto") == "https"
    is_frame, cookies = request.headers.get("Sec-Fetch-Dest") == "iframe", []
    if not (is_frame and request.headers.get("Sec-Fetch-Site") == "cross-site"):
        cookies.append(dump_cookie(name, value, httponly=True, samesite="Lax", secure=is_https))
    if is_frame and is_invited:
        cookies.append(dump_cookie(name, value, httponly=True, samesite="None", partitioned=True))
    return [("Set-Cookie", cookie) for cookie in cookies]


def _is_our_name(request: Request, settings: Settings) -> bool:
    """Whether the Host header names this machine or a proxy. This prevents DNS rebinding."""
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
