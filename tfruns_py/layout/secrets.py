"""Flags that must not be recorded, known by their names."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

MASK = "***"
SECRET_ENDINGS = (
    "access_key",
    "access_token",
    "api_key",
    "api_token",
    "apikey",
    "auth_token",
    "github_token",
    "hf_token",
    "hub_token",
    "passwd",
    "password",
    "private_key",
    "secret",
    "secret_key",
    "session_token",
    "wandb_key",
)
_SECRET = re.compile(rf"token|(.*_)?({'|'.join(SECRET_ENDINGS)})")
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]+)=("[^"]*"|'[^']*'|\S+)""")
_OPTION = re.compile(r"""(?<!\S)(--[\w.-]+) +("[^"]*"|'[^']*'|[^\s-]\S*)""")


def is_secret(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", name.lstrip("-"))
    return bool(_SECRET.fullmatch(words.lower()))


def mask(tree: Any, replace: Callable[[str, Any], Any] = lambda *_: MASK, at: str = "") -> Any:
    """`tree` with each secret in it, at any depth, put through `replace` after its name."""
    if isinstance(tree, Mapping):
        return {name: mask(value, replace, name) for name, value in tree.items()}
    if is_secret(at) and tree not in (None, "") and not isinstance(tree, bool):
        return replace(at, tree)
    if isinstance(tree, list):
        return [mask(item, replace) for item in tree]
    return tree


def mask_command(command: Sequence[str]) -> list[str]:
    """Mask `--api-key X`, `--api-key=X` and `api_key=X`, in a shell's `-c` text too."""

    def masked(match: re.Match[str]) -> str:
        name_and_sign = match[0][: match.start(2) - match.start()]
        return name_and_sign + MASK if is_secret(match[1]) else match[0]

    words = []
    for before, word in zip(["", *command], command):
        name, equals, _ = word.partition("=")
        if before.startswith("-") and is_secret(before) and not word.startswith("--"):
            words.append(MASK)
        elif equals and name.startswith("-") and is_secret(name):
            words.append(f"{name}={MASK}")
        else:
            words.append(_OPTION.sub(masked, _ASSIGNMENT.sub(masked, word)))
    return words


def unmask_command(command: Sequence[str], secret: Callable[[str], Any]) -> list[str]:
    """The reverse of `mask_command`, given the way from a secret's name to its value."""
    masked = re.compile(rf"([\w.-]+)(=| +){re.escape(MASK)}")
    return [
        str(secret(before))
        if word == MASK and is_secret(before)
        else masked.sub(lambda m: f"{m[1]}{m[2]}{secret(m[1])}" if is_secret(m[1]) else m[0], word)
        for before, word in zip(["", *command], command)
    ]
