"""Gives each link a TensorBoard of its own, for as long as someone looks at it.

They all read through one loader, so a run that twenty viewers look at is loaded once.
"""

import re
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug import Response
from werkzeug.utils import redirect

from tfruns_py.board.links import FOLDER, Link
from tfruns_py.board.server.updater import Updater
from tfruns_py.errors import BoardError, TfrunsError

#: How long a view outlasts its last request. A page in sight makes one every few seconds.
LINGER_SECONDS = 60
_MOST_VIEWS = 200
_CODE = "tfruns.link"


def with_links(app: WSGIApplication, path_prefix: str) -> WSGIApplication:
    """Takes the link out of a request's path, so that `app` sees the same routes under any."""
    linked = re.compile(rf"{re.escape(path_prefix)}/{FOLDER}/([\w-]+)(/.*)?", re.ASCII | re.DOTALL)

    def answer(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if not (found := linked.fullmatch(environ["PATH_INFO"])):
            return app(environ, start_response)
        code, route = found.groups()
        if not route:
            return redirect(f"{code}/")(environ, start_response)
        if route == "/index.js":  # which is large, and in the browser's cache
            return redirect(f"../..{route}?{environ['QUERY_STRING']}")(environ, start_response)
        return app({**environ, "PATH_INFO": path_prefix + route, _CODE: code}, start_response)

    return answer


@dataclass
class _View:
    app: Future[WSGIApplication] = field(default_factory=Future)
    used: float = field(default_factory=time.monotonic)


class Views:
    """The application that hands each request to its link's view, or else to the board's own."""

    def __init__(self, own: Updater, dashboards: Callable[[Updater], WSGIApplication]) -> None:
        self._own, self._dashboards = own, dashboards
        self._own_app = dashboards(own)
        self._views: dict[Link, _View] = {}
        self._lock = threading.Lock()

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        app = self._own_app
        try:
            if _CODE in environ:
                view = self._open(Link.from_code(environ[_CODE]))
                if not environ["PATH_INFO"].endswith("/"):  # the front page loads while the runs do
                    app = view.app.result()
        except TfrunsError as error:
            app = Response(str(error), 400)
        return app(environ, start_response)

    def _open(self, link: Link) -> _View:
        with self._lock:
            if link not in self._views:
                if len(self._views) >= _MOST_VIEWS:
                    raise BoardError(f"{_MOST_VIEWS} links are open. Try again in a minute.")
                updater = Updater.of_link(link, self._own)
                self._views[link] = _View()
                threading.Thread(target=self._keep, args=[link, updater], daemon=True).start()
            self._views[link].used = time.monotonic()
            return self._views[link]

    def _keep(self, link: Link, updater: Updater) -> None:
        view = self._views[link]

        def is_wanted() -> bool:
            with self._lock:
                if time.monotonic() - view.used > LINGER_SECONDS:
                    del self._views[link]
                return link in self._views

        updater.refresh()
        try:
            view.app.set_result(self._dashboards(updater))
        except Exception as error:  # noqa: BLE001 - the requests that wait for it raise it
            view.app.set_exception(error)
        updater.follow(is_wanted)
