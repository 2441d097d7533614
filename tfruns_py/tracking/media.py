"""`log_image` and `log_table`. Like the other log calls, they do nothing outside a run."""

from __future__ import annotations

import json
from typing import Any

from tfruns_py.common import mask_message
from tfruns_py.errors import TfrunsError
from tfruns_py.tracking.event_writer import IMAGES, TABLES
from tfruns_py.tracking.images import encoded
from tfruns_py.tracking.log import whole_step
from tfruns_py.tracking.recorder import current
from tfruns_py.tracking.tables import as_markdown, content_of

_MOST_BYTES = 32_000_000


def log_image(name: str, image: Any, step: int | None = None) -> None:
    """Record an image under a `name`. Without a `step`, each name counts up from 0.

    The `image` is an array, a tensor, a PIL image, a Matplotlib figure, or the path of an image
    file. A batch becomes a grid.

    Example:
        log_image("samples", generator(noise), step=epoch)
    """
    if run := current():
        with run.guard(_subject("image", name)):
            name, step = _checked(name, step)
            content = _within_limit(encoded(image))
            events, step = run.media_step(name, IMAGES, step)
            events.write_image(name, content, step)


def log_table(name: str, table: Any, step: int | None = None) -> None:
    """Record a table under a `name`. Without a `step`, each name counts up from 0.

    The `table` is a pandas, Polars or Arrow table, a list of rows, a mapping of columns, or a
    matrix.

    Example:
        log_table("errors", [{"text": text, "label": 3, "predicted": 8}])
    """
    if run := current():
        with run.guard(_subject("table", name)):
            name, step = _checked(name, step)
            content = content_of(table)
            text = _within_limit(json.dumps(content, ensure_ascii=False).encode())
            events, step = run.media_step(name, TABLES, step)
            events.write_table(name, text, as_markdown(content).encode(), step)


def _subject(kind: str, name: Any) -> str:
    return f"the {kind} {name!r:.60}" if isinstance(name, str) else f"the {kind}"


def _checked(name: Any, step: Any) -> tuple[str, int | None]:
    if not (isinstance(name, str) and name):
        raise TfrunsError(f"The name must come first, as a string, not {type(name).__name__}.")
    return mask_message(name, is_data=True), None if step is None else whole_step(step)


def _within_limit(content: bytes) -> bytes:
    if len(content) > _MOST_BYTES:
        raise TfrunsError(f"It has more than {_MOST_BYTES // 10**6} MB. Save it as a file.")
    return content
