"""What passes between a board's owner and its server.

The owner pickles `Settings` to the server's stdin. The server answers with lines of JSON, each a
`url`, a `notice` or an `error`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tfruns_py.board.selection import Selection
from tfruns_py.errors import BoardError

DEFAULT_PORT = 6006


@dataclass(frozen=True)
class Settings:
    selection: Selection
    host: str = "localhost"
    port: int | None = None
    path_prefix: str = ""
    token: str | None = field(default=None, repr=False)
    #: Whether a port that is taken is an error, since others count on it.
    is_permanent: bool = False
    #: Whether browsers may come through a proxy, and so under its host name.
    is_proxied: bool = False
    args: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.port is not None and self.port not in range(65536):
            raise BoardError(f"The port must be a number from 0 to 65535, not {self.port!r}.")
        if isinstance(self.args, str):
            raise BoardError(f"args must be a list of words, such as {self.args.split()!r}.")
