"""What must not be recorded: values with a secret's name, and secrets inside a longer text."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

MASK = "***"
#: A name is a secret's if it ends in one of these words,
SECRET_ENDINGS = ("apikey", "credential", "passphrase", "passwd", "password", "secret")
#: or in one of these, after a word that says whose it is. So `pad_token` and `sort_key` are not.
KEY_ENDINGS = ("key", "pass", "pwd", "token")
_WHOSE = """
    access account admin aim anthropic api app auth aws azure bearer bot clearml client cohere comet
    dagshub database db deepseek deploy discord encryption gcp gemini gh git github gitlab google
    gpg groq hf hub huggingface jwt kaggle license login mail master mistral mlflow mongo mysql
    neptune ngrok oauth openai openrouter pg postgres private proxy redis refresh replicate s3 sas
    secret security service session signing slack smtp ssh subscription telegram together user wandb
""".split()  # noqa: SIM905
_ENDING, _KEY = "|".join(SECRET_ENDINGS), "|".join(KEY_ENDINGS)
_SECRET = re.compile(
    rf"(^|[._])(({_ENDING})s?\d*($|\.)|({'|'.join(_WHOSE)})[._]?({_KEY})\d*$)"
    r"|(^|\.)(token|pass|authorization)$"
)
_ANY_KEY = re.compile(rf"(^|[._])({_KEY}|sig|signature)$")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])(?=.*[a-zA-Z\d]{16})[\w+/=%.-]{20,}")

_QUOTED = r"""(?:"(?:\\.|[^"\\])*"|'[^']*')"""
_WORD = r"""(?:(?![,&;][\w.-]+=)[^\s"'])+"""
_ITEM = r"""(?:"((?:\\.|[^"\\])*)"|'([^']*)'|([^\s"',{}\[\]]+))"""
#: Each finds a name and looks ahead to its value, in which there may be more names.
_IN_TEXT = [
    re.compile(rf"(?<![\w.-])([\w.-]+)=(?=({_QUOTED}|{_WORD}))"),
    re.compile(rf"(?<!\S)(--[\w.-]+) +(?=({_QUOTED}|[^\s-]\S*))"),
    re.compile(rf"""["']([\w.-]+)["']: *(?={_ITEM})"""),
    re.compile(rf"[{{,] *([\w.-]+): +(?={_ITEM})"),
    re.compile(rf"(?<![\w.-])(\w+[_-][\w-]+|Authorization): +(?:Bearer |Basic )?(?=({_WORD}))"),
]
#: A password in a URL, and the keys whose makers mark them with a prefix.
_BY_SHAPE = re.compile(
    r"""://[^\s/:@]*:(?P<password>[^\s/"']+)@"""
    r"|\b(?:hf_|sk-|gh[pousr]_|github_pat_|glpat-|xox[abp]-|wandb_v1_|AKIA)"
    r"(?P<key>(?=[\w-]*[a-zA-Z\d]{16})(?=[\w-]*[A-Z])[\w-]+|\*\*\*)"
)
_NOTHING = ("", "none", "null", "true", "false")
#: The secrets that this process has masked so far.
_seen: set[str] = set()


def is_secret(name: str, value: Any = None) -> bool:
    """Whether this is a secret's name, or any key's or token's with a value that looks random."""
    is_sure, is_possible = _judge(name)
    return is_sure or (
        is_possible and isinstance(value, str) and bool(value == MASK or _RANDOM.fullmatch(value))
    )


@lru_cache(maxsize=4096)
def _judge(name: str) -> tuple[bool, bool]:
    humps = r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[- ]"
    words = re.sub(humps, "_", name.lstrip("-+")).lower().replace("/", ".")
    return bool(_SECRET.search(words)), bool(_ANY_KEY.search(words))


def _hide(name: str, value: Any) -> str:
    if isinstance(value, str) and value != MASK:
        _seen.add(value)
    return MASK


def mask(tree: Any, replace: Callable[[str, Any], Any] = _hide, at: str = "") -> Any:
    """`tree` with each secret in it, at any depth, put through `replace` after its name."""
    if isinstance(tree, Mapping):
        return {name: mask(value, replace, f"{at}.{name}") for name, value in tree.items()}
    text = getattr(tree, "text", tree)  # of an `Untyped`
    if is_secret(at, text) and tree not in (None, "") and not isinstance(tree, bool):
        return replace(at.lstrip("."), text)
    if isinstance(tree, list):
        return [mask(item, replace) for item in tree]
    if isinstance(text, str) and (masked := mask_text(text, replace)) != text:
        return masked if text is tree else type(tree)(masked)
    return tree


def mask_text(text: str, replace: Callable[[str, Any], Any] = _hide) -> str:
    """Mask just the secret in `api_key=X`, `--api-key X`, `{"api_key": "X"}` or `db://me:X@host`."""
    pieces, done = [], 0
    for start, end, name in sorted(_secrets_in(text)):
        if start >= done:
            pieces += [text[done:start], str(replace(name, text[start:end].strip("\"'")))]
            done = end
    return "".join([*pieces, text[done:]])


def _secrets_in(text: str) -> Iterator[tuple[int, int, str]]:
    for pattern in _IN_TEXT if "=" in text or " " in text or ":" in text else ():
        for match in pattern.finditer(text):
            name, value = match[1], match[match.lastindex or 0].strip("\"'")
            if is_secret(name, value) and value.lower() not in _NOTHING:
                yield (*match.span(match.lastindex or 0), name)
    for match in _BY_SHAPE.finditer(text):
        yield (*match.span(match.lastgroup or 0), match.lastgroup or "")


def mask_command(
    command: Sequence[str], options: Container[str] = (), replace: Callable[[str, Any], Any] = _hide
) -> list[str]:
    """Mask a command's words. `options` take a secret too, though their names do not show it."""
    words = []
    for before, word in zip(["", *command], command):
        name, equals, value = word.partition("=")
        is_value = before.startswith("-") and "=" not in before and not word.startswith("--")
        if is_value and (before in options or word == MASK or is_secret(before, word)):
            words.append(str(replace(before, word)))
        elif equals and name.startswith("-") and (name in options or is_secret(name, value)):
            words.append(f"{name}={replace(name, value)}")
        elif word[:2] in options and word[2:]:  # the value touches the option
            words.append(f"{word[:2]}{replace(word[:2], word[2:])}")
        else:
            words.append(mask_text(word, replace))
    return words


def mask_message(text: str) -> str:
    """Mask an error's text, which may quote any secret that we have seen or the environment has."""
    inherited = {v for name, v in os.environ.items() if len(v) >= 8 and is_secret(name, v)}
    for secret in sorted(filter(None, _seen | inherited), key=len, reverse=True):
        edge = r"\w" if len(secret) < 8 else "(?!)"  # a short one may be part of any word
        text = re.sub(rf"(?<!{edge}){re.escape(secret)}(?!{edge})", MASK, text)
    return mask_text(text)


def is_masked(name: str, value: Any) -> bool:
    """Whether this is what `mask` left of a secret, as when a run's flags are passed back."""
    found: list[Any] = []
    mask(value, lambda _, secret: found.append(secret), name)
    return MASK in found
