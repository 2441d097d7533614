"""Ways to ask a running board what it shows."""

import json
import urllib.error
import urllib.request

from tests.support import board_data

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_JSON = {"Content-Type": "application/json"}


def label(run, flags=""):
    return f"{getattr(run, 'run_dir', run).name[-4:]} {flags}".strip()


def shown(board):
    return sorted(board_data(board.url, "runs"))


def curve(board, run, tag="loss"):
    tags = board_data(board.url, "plugin/scalars/tags")
    points = tag in tags.get(run, {}) and board_data(
        board.url, "plugin/scalars/scalars", run=run, tag=tag
    )
    return [value for _, _, value in points or []]


def fetch(url, headers=None, data=None):
    """The status and the body."""
    try:
        with _direct.open(urllib.request.Request(url, data, headers or {})) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read()


def status(url, headers=None, data=None):
    return fetch(url, headers, data)[0]


def post(board, route, body=None):
    data = json.dumps(body or {}).encode()
    return json.loads(fetch(f"{board.url}data/plugin/{route}", _JSON, data)[1])


def hparams_rows(board):
    """Each row of the HParams tab by name: its flags and its metrics."""
    statuses = ["STATUS_UNKNOWN", "STATUS_SUCCESS", "STATUS_FAILURE", "STATUS_RUNNING"]
    groups = post(board, "hparams/session_groups", {"allowedStatuses": statuses, "sliceSize": 999})
    return {
        group["name"]: (
            group["hparams"],
            {metric["name"]["tag"]: metric["value"] for metric in group["metricValues"]},
        )
        for group in groups["sessionGroups"]
    }
