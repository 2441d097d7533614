"""Decides which values are secrets, and masks them in flags, commands and text.

A secret is first recognized by its name or its shape, such as a password in a URL. Its value is
then *learned*, and masked wherever it appears. The script reports each one to the launcher.

Output and source also contain text such as `token=5` and `password: required`. There a name is not
enough: the value must be a known secret, or look like a key.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import threading
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from tfruns_py.common.paths import RUN_DIR_VARIABLE, RunPaths

MASK = "***"
#: A name marks a secret if it ends in one of these words.
SECRET_ENDINGS = ("apikey", "credential", "passphrase", "passwd", "password", "secret")
#: These endings mark a secret only after one of `_KEY_PREFIXES`. So `pad_token` is not a secret.
KEY_ENDINGS = ("key", "pass", "pwd", "token")
_KEY_PREFIXES = """
    access account admin aim anthropic api app auth aws azure bearer bot clearml client cohere comet
    dagshub database db deepseek deploy discord encryption gcp gemini gh git github gitlab google
    gpg groq hf hub huggingface jwt kaggle license login mail master mistral mlflow mongo mysql
    neptune ngrok oauth openai openrouter pg postgres private proxy redis refresh replicate s3 sas
    secret security service session signing slack smtp ssh subscription telegram together user wandb
""".split()  # noqa: SIM905
_ENDING, _KEY = "|".join(SECRET_ENDINGS), "|".join(KEY_ENDINGS)
_SECRET = re.compile(
    rf"(^|[._])(({_ENDING})s?\d*($|\.)|({'|'.join(_KEY_PREFIXES)})[._]?({_KEY})\d*$)"
    r"|(^|\.)(token|pass|authorization)$"
)
_ANY_KEY = re.compile(rf"(^|[._])({_KEY}|sig|signature)$")
#: Ordinary settings: a weight, a small count, a kind of token, a special token or a column name, as
#: in `loss.secret=1.5`, `pass=2`, `user_token=<|user|>` and `session_key=session_id`. Such a value
#: is a secret only if its name says that it is a password.
_SETTING = re.compile(
    r"-?(\d{1,4}|\d*\.\d+(e[+-]?\d+)?|\de-?\d+)|<[^<>]+>\D*|\[[A-Z/_]+\]|[a-z]+(_id|Id)"
    r"|bpe|byte|char|cls|eos|word|first|last|mean|forward|backward"
)
_PASSWORD = re.compile(r"(pass(word|wd|phrase)|pwd|\w[_-]pass|api.?key)$", re.IGNORECASE)
RANDOM = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])(?=.*[a-zA-Z\d]{16})[\w+/=%.-]{20,}")

_QUOTED = r"""(?:"(?:\\.|[^"\\])*"|'[^']*')"""
_WORD = r"""(?:(?![,&;][\w.-]+=)[^\s"'])+"""
_ITEM = r"""(?:"((?:\\.|[^"\\])*)"|'([^']*)'|([^\s"',{}\[\]]+))"""
#: Each pattern matches a name, and its value by lookahead, since the value may hold more names.
_IN_TEXT = [
    re.compile(rf"(?<![\w.-])([\w.-]+)=(?=({_QUOTED}|{_WORD}))"),
    re.compile(rf"(?<!\S)(--[\w.-]+) +(?=({_QUOTED}|[^\s-]\S*))"),
    re.compile(rf"""["']([\w.-]+)["']: *(?={_ITEM})"""),
    re.compile(rf"[{{,] *([\w.-]+): +(?={_ITEM})"),
    re.compile(rf"(?<![\w.-])(\w+[_-][\w-]+|Authorization): +(?:Bearer |Basic )?(?=({_WORD}))"),
]
#: A password or token in a URL, a webhook, and API keys with a well-known prefix.
_BY_SHAPE = re.compile(
    r"""://[^\s/:@]*:(?P<password>[^\s/"']+)@"""
    r"|https?://(?P<token>[\w-]{20,}|\*\*\*)@"
    r"|://(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/(?P<webhook>[\w/*-]+)"
    r"|\b(?:hf_|sk-|gh[pousr]_|github_pat_|glpat-|xox[abp]-|wandb_v1_|AKIA)"
    r"(?P<key>(?=[\w-]*[a-zA-Z\d]{16})(?=[\w-]*[A-Z])[\w-]+|\*\*\*)"
)
_NO_VALUE = ("", "none", "null", "true", "false")
#: A mask that names its secret, for use inside another flag, as in `Bearer ***(HF_TOKEN)`.
_NAMED_MASK = re.compile(r"\*\*\*\(([^\s()]+)\)")
#: A shorter secret could be ordinary text, so it is not searched for in output or in other flags.
_SHORTEST_IN_TEXT, _SHORTEST_IN_A_FLAG = 8, 12
#: Never masked in text: test databases have such passwords, and printed curves have such names.
_COMMON_WORDS = ("accuracy", "baseline", "learning", "password", "training", "validation")
_PLAIN = re.compile(r"[a-zA-Z]{,11}|\d+")
#: Holds checksums of the secrets that the launcher knows, so the script need not report them.
_KNOWN_VARIABLE = "TFRUNS_KNOWN_SECRETS"
_MOST_ANNOUNCED = 1000

#: The name of each secret that this process knows, by its value.
known: dict[str, str] = {}
#: The latest value under each name. A secret may have several, as a flag and as a variable.
_by_name: dict[str, str] = {}
#: The name of each secret that is distinct enough to search for, by each of its encodings.
_spellings: dict[str, str] = {}
#: The file name of each private config, by the file's text.
_withheld: dict[str, str] = {}
#: For each run whose script reports secrets to us: the file descriptor, and the bytes read so far.
_listening: dict[RunPaths, tuple[int, int]] = {}
_listening_lock = threading.RLock()  # reentrant, since a signal handler may print
_environment: dict[str, str] = {}

#: Where a secret begins and ends, and its name.
Span = tuple[int, int, str]

_KEYWORDS = (*SECRET_ENDINGS[1:], *KEY_ENDINGS, "authorization")
#: A quick check: text without any of these cannot match `_BY_SHAPE` or `_PEM_KEY`.
_SHAPE_MARKERS = (
    *("://", "hf_", "sk-", "github_", "glpat-", "xox", "wandb_v1", "AKIA", "PRIVATE KEY-"),
    *(f"gh{kind}_" for kind in "pousr"),
)
_NAME_LETTERS = "abcdefghijklmnopqrstuvwxyz0123456789_.-"
_LONGEST_NAME, _MOST_KEYS = 80, 20
#: In these files a value needs no quotes, and runs to the end of its line.
_LINE_FORMATS = (".cfg", ".conf", ".ini", ".yaml", ".yml")
#: These names also have harmless meanings: a token of text, and a pass over the data.
_WEAK_NAMES = ("token", "pass")
# The next three patterns are slow to compile, so `re` compiles them when they are first used.
_AFTER_KEYWORD = r"""(?x)
    (?P<end> s?\d* )
    (?: ["']\]? [ \t]* [:=]                               # "name": or ["name"] =
      | ["'] [^()]{0,300}? \bdefault [ ]?=                # an option's default
      | [ \t]* : [ \t]* [\w\[\]|. ]{1,30} [ ]= (?=[ ])    # name: str =
      | [ \t]* [:=]
      | (?P<beside> ["'], | [ \t]* [|] )                  # in a call, or in a table
      | (?P<space> [ ] ) )
    [ \t]* (?: Bearer[ ] | Basic[ ] )?
    (?P<value> "(?:\\.|[^"\\\n])*" | '[^'\n]*'
             | [^\s"',;&|\\=()\[\]-] (?: [^\s"',;&|\\(){}\[\]] | [,;&](?![\w.-]+=)(?=\w) )* )
"""
_LIKE_A_KEY = r"(?=.*\d)(?=.*[a-zA-Z])(?![\d.e+-]+\D{,6}$)(?![\w.]+\.[a-z]{2,5}$)[^\s/~.]\S{7,}"
_PEM_KEY = r"(?s)PRIVATE KEY-----(?:\s|\\n)*(.{16,20000}?)(?:\s|\\n)*-----END"


def is_secret(name: str, value: Any = None) -> bool:
    """Whether a flag or environment variable with this name and value is a secret."""
    if name.lower().endswith("notify") and isinstance(value, str):  # its URL holds a key
        return "://" in value or value == MASK
    is_sure, is_possible = _kind_of_name(name)
    if is_sure:
        is_setting = isinstance(value, (str, int, float)) and _SETTING.fullmatch(str(value))
        return not is_setting or bool(_PASSWORD.search(name))
    return is_possible and isinstance(value, str) and bool(value == MASK or RANDOM.fullmatch(value))


@lru_cache(maxsize=4096)
def _kind_of_name(name: str) -> tuple[bool, bool]:
    """Return whether the name marks a secret, and whether it names any kind of key or token."""
    humps = r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[- ]"
    words = re.sub(humps, "_", name.lstrip("-+")).lower().replace("/", ".")
    return bool(_SECRET.search(words)), bool(_ANY_KEY.search(words))


def learn(name: str, value: Any) -> None:
    """Remember a secret's value to mask it from now on, and report it to the run's launcher."""
    if isinstance(value, list):
        for item in value:
            learn(name, item)
    if type(value) not in (str, int) or MASK in (text := str(value)) or text.lower() in _NO_VALUE:
        return
    _by_name[name] = text
    if text not in known:
        known[text] = name
        for line in {text.strip(), *(line for line in text.split() if RANDOM.fullmatch(line))}:
            _spellings.update(dict.fromkeys(_encodings(line) if _is_distinct(line) else (), name))
        run_dir = os.environ.get(RUN_DIR_VARIABLE)
        if run_dir and _checksum(text) not in os.environ.get(_KNOWN_VARIABLE, ""):
            _report(RunPaths(Path(run_dir)), name, text)


def learn_environment() -> None:
    for name, value in os.environ.items() - _environment.items():
        learn_variable(name, value)


def learn_variable(name: str, value: str) -> None:
    """Learn the secrets in an environment variable, also a password in a URL."""
    _environment[name] = value
    for start, end, part in _secrets_in_value(value):
        learn(part, value[start:end].strip("\"'"))
    is_token = name.endswith("_TOKEN") and is_secret("token", value) and not _PLAIN.fullmatch(value)
    if is_token or (is_secret(name, value) and not name.endswith("_SECRETS")):  # not our own list
        learn(name, value)


def withhold(name: str, text: str) -> None:
    """From now on, mask any long flag or property whose value appears in this file's `text`."""
    _withheld[text] = name


def _is_distinct(text: str) -> bool:
    """Whether a secret is safe to search for: not a short word, number, path or variable name."""
    is_mixed = len(text) >= 6 and re.search(r"\d", text) and re.search(r"[^\d.e+-]", text)
    is_a_name = re.fullmatch(r"[A-Z]+(_[A-Z]+)+", text) or (os.sep in text and os.path.exists(text))
    is_long = len(text) >= _SHORTEST_IN_TEXT and text.lower() not in _COMMON_WORDS
    return bool(is_long or is_mixed) and not is_a_name


def _encodings(text: str) -> set[str]:
    """The forms of a secret: as it is, in JSON, in a `repr`, in a URL, and read as Latin-1."""
    as_bytes = text.encode(errors="replace").decode("latin-1")
    in_url = re.sub(r"[^\w.~-]", lambda found: f"%{ord(found[0]):02X}", as_bytes, flags=re.ASCII)
    return {text, json.dumps(text)[1:-1], repr(text)[1:-1], in_url, as_bytes}


def known_in(text: str, is_data: bool) -> Iterator[Span]:
    """Yield the start, end and name of each known secret in `text`.

    A secret that is a plain word or number is skipped inside a longer word, and if `is_data`.
    """
    for spelling, name in list(_spellings.items()):
        at = text.find(spelling)
        while at >= 0:
            end = at + len(spelling)
            is_plain = _PLAIN.fullmatch(spelling)
            is_part = text[at - 1 : at].isalnum() or text[end : end + 1].isalnum()
            is_part = is_part or (spelling.isdecimal() and text[at - 1 : at] == ".")
            if not (is_plain and (is_data or is_part)):
                yield at, end, name
            at = text.find(spelling, end)


def known_as(name: str) -> set[str]:
    """The value of the secret `name`, or else of all secrets whose names end the same way."""
    alike = {v for other, v in list(_by_name.items()) if variable_for(other) == variable_for(name)}
    return {_by_name[name]} if name in _by_name else alike


def variable_for(name: str) -> str:
    """The environment variable in which the secret of this name can be given again."""
    ending = name.rpartition(".")[2].lstrip("-").replace("-", "_").upper()
    return f"ARGUMENT_{ending}" if ending.isdecimal() else ending


def known_secrets() -> dict[str, str]:
    """The name of each secret by its value, for another process to `learn`."""
    _read_reports()
    return dict(known)


def knows_any() -> bool:
    """Whether any secret is known that can be searched for in text."""
    _read_reports()
    return bool(_spellings)


def listen(paths: RunPaths) -> dict[str, str]:
    """Start to receive the secrets that a run's script finds. Return the script's variables."""
    with _listening_lock, contextlib.suppress(OSError):
        if paths not in _listening:
            _listening[paths] = os.open(paths.secrets, os.O_RDONLY | os.O_CREAT, 0o600), 0
    return {_KNOWN_VARIABLE: ",".join(map(_checksum, list(known)[-_MOST_ANNOUNCED:]))}


def _read_reports() -> None:
    """Learn the secrets that scripts have reported since the last call."""
    with _listening_lock:
        for paths, (file, done) in _listening.items():
            with contextlib.suppress(OSError):
                if (size := os.lseek(file, 0, os.SEEK_END)) > done:
                    os.lseek(file, done, os.SEEK_SET)
                    lines = os.read(file, size - done).rpartition(b"\n")
                    _listening[paths] = file, done + len(lines[0]) + len(lines[1])
                    for line in lines[0].splitlines():
                        with contextlib.suppress(ValueError):  # a line cut off by a full disk
                            learn(*json.loads(line))


def stop_listening(paths: RunPaths) -> None:
    _read_reports()
    with _listening_lock, contextlib.suppress(KeyError, OSError):
        os.close(_listening.pop(paths)[0])
        paths.secrets.unlink()


def _report(paths: RunPaths, name: str, text: str) -> None:
    with contextlib.suppress(OSError):  # the launcher has stopped listening
        file = os.open(paths.secrets, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(file, f"{json.dumps([name, text])}\n".encode())
        finally:
            os.close(file)


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"


def _forget_listening() -> None:
    """Reset the lock in a forked child: another thread may have held it during the fork."""
    global _listening_lock
    _listening_lock = threading.RLock()
    _listening.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_listening)


def _hide(name: str, value: Any) -> str:
    learn(name, value)
    return MASK


Replace = Callable[[str, Any], Any]


def mask(tree: Any, replace: Replace = _hide, at: str = "") -> Any:
    """Return `tree` with each secret replaced by `replace(name, value)`. `at` names the tree."""
    count = len(_spellings)
    masked = _masked(tree, replace, at)
    # A secret that was just learned may also be in a value that came before it.
    return masked if len(_spellings) == count else _masked(tree, replace, at)


def _masked(tree: Any, replace: Replace, at: str) -> Any:
    if isinstance(tree, Mapping):
        return {name: _masked(value, replace, f"{at}.{name}") for name, value in tree.items()}
    text = getattr(tree, "text", tree)  # unwraps an `Untyped`
    if is_secret(at, text) and tree not in (None, "") and not isinstance(tree, bool):
        return replace(at.lstrip("."), text)
    if isinstance(tree, list):
        return [_masked(item, replace, "") for item in tree]
    if isinstance(text, str) and (masked := mask_text(text, replace)) != text:
        return masked if text is tree else type(tree)(masked)
    return tree


def mask_text(text: str, replace: Replace = _hide) -> str:
    """Mask just the secret in `api_key=X`, `--api-key X`, `{"api_key": "X"}` or `db://me:X@host`."""
    found = [(start, end, name, False) for start, end, name in _secrets_in_value(text)]
    if replace is _hide and len(text) >= _SHORTEST_IN_A_FLAG:
        copied = [span for span in known_in(text, True) if span[1] - span[0] >= _SHORTEST_IN_A_FLAG]
        copied += [(0, len(text), name) for whole, name in _withheld.items() if text in whole]
        found += [(*span, True) for span in copied if not os.path.exists(text)]
    pieces, done = [], 0
    for start, end, name, is_by_value in sorted(found, key=lambda f: (f[0], -f[1], f[3])):
        if start >= done:
            value = text[start:end].strip("\"'")
            if is_by_value:
                new = f"{MASK}({re.sub(r'[^A-Za-z0-9_.]', '_', name.lstrip('-'))})"
            elif named := _NAMED_MASK.fullmatch(value):
                new = value if replace is _hide else replace(named[1], MASK)
            else:
                new = replace(name, value)
            pieces += [text[done:start], str(new)]
            done = end
    return "".join([*pieces, text[done:]])


def _secrets_in_value(text: str) -> Iterator[Span]:
    for pattern in _IN_TEXT if "=" in text or " " in text or ":" in text else ():
        for match in pattern.finditer(text):
            name, value = match[1], match[match.lastindex or 0].strip("\"'")
            if is_secret(name, value) and value.lower() not in _NO_VALUE:
                yield (*match.span(match.lastindex or 0), name)
    for match in _BY_SHAPE.finditer(text):
        yield (*match.span(match.lastgroup or 0), match.lastgroup or "")
    for match in _NAMED_MASK.finditer(text) if MASK in text else ():
        yield (*match.span(), match[1])


def mask_command(
    command: Sequence[str], options: Container[str] = (), replace: Replace = _hide
) -> list[str]:
    """Mask the secrets in a command's arguments.

    `options` lists further options that take a secret, although their names do not show it. A
    number among them is the index of a positional argument that is a secret.
    """
    words = []
    for index, (before, word) in enumerate(zip(["", *command], command)):
        name, equals, value = word.partition("=")
        is_value = before.startswith("-") and "=" not in before and not word.startswith("--")
        if str(index) in options:
            words.append(str(replace(str(index), word)))
        elif is_value and (before in options or word == MASK or is_secret(before, word)):
            words.append(str(replace(before, word)))
        elif equals and name.startswith("-") and (name in options or is_secret(name, value)):
            words.append(f"{name}={replace(name, value)}")
        elif word[:1] == "-" and word[:2] in options and word[2:]:  # as in `-kVALUE`
            words.append(f"{word[:2]}{replace(word[:2], word[2:])}")
        else:
            words.append(mask_text(word, replace))
    return words


def is_masked(name: str, value: Any) -> bool:
    """Whether `value` contains a masked secret, as when a run's flags are passed to a new run."""
    found: list[Any] = []
    mask(value, lambda _, secret: found.append(secret), name)
    return MASK in found


# Secrets in free text: output, errors, source and the files of a run


def mask_message(text: str, is_data: bool = False) -> str:
    """Mask the secrets in a script's output or error, or with `is_data` in a name or a cell."""
    _read_reports()
    return with_masks(text, spans) if (spans := secrets_in(text, is_data=is_data)) else text


def with_masks(text: str, spans: Iterable[Span]) -> str:
    pieces, done = [], 0
    for start, end, _ in spans:
        pieces += [text[done:start], MASK]
        done = end
    return "".join([*pieces, text[done:]])


def secrets_in(text: str, source: str = "", is_data: bool = False) -> list[Span]:
    """The secrets in a text, in order. If it is the file named `source`, also learn them."""
    found = secrets_by_form(text, source)
    for start, end, name in found if source else ():
        learn(name, text[start:end])
    return merged([*found, *known_in(text, is_data), *_repeats(text, found)])


def secrets_by_form(text: str, source: str) -> list[Span]:
    """The secrets that are recognized by a name beside them or by their shape."""
    lower = text.lower() if text.isascii() else text.encode("ascii", "replace").decode().lower()
    by_shape = _found_by_shape(text) if _words_in(_SHAPE_MARKERS, text) else ()
    return [*_found_by_name(text, lower, source), *by_shape]


def _words_in(words: Iterable[str], text: str) -> list[str]:
    """The `words` that occur in `text`. Checking single letters first is faster."""
    return [word for word in words if all(map(text.__contains__, word)) and word in text]


def _repeats(text: str, found: list[Span]) -> Iterator[Span]:
    """Find the other occurrences of keys that were found by name, as in an old run's output."""
    for value, name in {text[start:end]: name for start, end, name in found[:_MOST_KEYS]}.items():
        if re.fullmatch(_LIKE_A_KEY, value):
            yield from ((*match.span(), name) for match in re.finditer(re.escape(value), text))


def merged(spans: Iterable[Span]) -> list[Span]:
    """Sort spans and merge those that overlap. A merged span keeps the first one's name."""
    found: list[Span] = []
    for start, end, name in sorted(spans, key=lambda span: span[0]):
        if found and start < found[-1][1]:
            found[-1] = found[-1][0], max(end, found[-1][1]), found[-1][2]
        else:
            found.append((start, end, name))
    return found


def _found_by_shape(text: str) -> Iterator[Span]:
    for match in _BY_SHAPE.finditer(text):
        kind = match.lastgroup or ""
        if not _is_placeholder(match[kind]):
            yield (*match.span(kind), kind)
    for match in re.finditer(_PEM_KEY, text) if "PRIVATE KEY-" in text else ():
        yield (*match.span(1), "private_key")


def _found_by_name(text: str, lower: str, source: str) -> Iterator[Span]:
    """Find secrets by their names. The full pattern is slow, so it is tried only at keywords."""
    for keyword in _words_in(_KEYWORDS, lower):
        after_keyword = re.compile(_AFTER_KEYWORD)
        # Skip a keyword in prose, as in `per token 0.3`, which some logs have on every line.
        for found in re.finditer(rf"{keyword}(?!(?<= {keyword})s? \w)", lower):
            at = found.start()
            if match := after_keyword.match(text, at + len(keyword)):
                before = lower[max(0, at - _LONGEST_NAME) : at]
                name = text[at - len(before) + len(before.rstrip(_NAME_LETTERS)) : match.end("end")]
                start, end = match.span("value")
                is_quoted = text[start] in "\"'"
                start, end = start + is_quoted, end - is_quoted
                if not is_quoted and source.endswith(_LINE_FORMATS) and _begins_its_line(before):
                    end = start + len(re.split(r"\s+#|\s*\n|\s*\Z", text[start : start + 999])[0])
                if _is_secret_in_text(name, match, text[start:end], is_quoted, source):
                    yield start, end, name.lstrip("-")


def _begins_its_line(before: str) -> bool:
    return not before.rpartition("\n")[2].strip().rstrip(_NAME_LETTERS)


def _is_secret_in_text(
    name: str, match: re.Match[str], value: str, is_quoted: bool, source: str
) -> bool:
    is_prose = match["space"] and not name.startswith("--")
    if is_prose or not is_secret(name, value) or _is_placeholder(value):
        return False
    if not _kind_of_name(name)[0]:  # the value only looks random, as ids in output do too
        return bool(source)
    is_code = source.endswith(".py")
    is_weak = name.lower() in _WEAK_NAMES or match["beside"]
    if value in known and (not is_weak or value in known_as(name)):
        return is_quoted or not is_code
    shape = RANDOM if name.lower() in _WEAK_NAMES and not source else _LIKE_A_KEY
    looks_like_a_key = bool(re.fullmatch(shape, value))
    if is_quoted:  # but not a sentence, a variable's name, or the code after `print("password:"`
        is_other_text = re.fullmatch(r"[,)\]+%.].*|.* .*|[A-Z]+(_[A-Z]+)+", value)
        return not is_other_text and (looks_like_a_key or not is_weak)
    is_setting = source and not is_weak and not source.endswith(".json") and value[0] not in "|>&*!"
    return not is_code and bool(looks_like_a_key or is_setting)


def _is_placeholder(value: str) -> bool:
    """Whether a value is empty, masked, or a reference to a secret such as `$KEY` or `{key}`."""
    is_masked = not value.strip("*?") or value.startswith(MASK)
    is_reference = bool(re.match(r"\$[{(A-Z\d]|[{<~]|%[(s]", value))
    return is_masked or is_reference or value.lower() in _NO_VALUE
