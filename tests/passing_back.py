"""The rule that a run's flags can be passed back to `train`, tried on options of every kind."""

import random

from tests.support import script
from tfruns_py import train

#: Text that could pass for something else.
TEXTS = [
    "None",
    "null",
    "true",
    "False",
    "007",
    "1e3",
    "12",
    "a,b",
    "[1]",
    "a b",
    "k=v",
    "é'\"\\",
    "",
]
#: What every script here has at its top.
PRELUDE = """
import enum, json, pathlib, typing
from typing import Dict, List, Literal, Optional, Tuple, Union
class Mode(enum.Enum):
    fast = 1
    slow = 2
class Size(enum.Enum):
    small = "s"
    large = "l"
"""


def options(kinds, seed, copies=5):
    """Options of each kind with names of their own, and a command line that gives some of them.

    A kind is its declaration and the ways to type it, in which `@` stands for the option's name,
    and `<text>`, `<int>` and `<float>` for values that are drawn.
    """
    chance = random.Random(seed)
    values = {
        "<text>": lambda: chance.choice(TEXTS),
        "<int>": lambda: str(chance.choice([0, 1, chance.randrange(10**12)])),
        "<float>": lambda: repr(chance.choice([1.0, 1e-7, 1e22, chance.random()])),
    }
    declared, words = {}, []
    for number, (declaration, *ways) in enumerate(kinds):
        for copy in range(copies):
            name = f"o{number}x{copy}"
            declared[name] = declaration.replace("@", name)
            for word in ways[copy % len(ways)].split() if copy and ways else ():
                for mark, draw in values.items():
                    word = word.replace(mark, draw())
                words.append(word.replace("@", name))
    return declared, words


def assert_passed_back(source, words):
    """The script prints a line for each value."""
    first = train(script(PRELUDE + source), args=words, check=False)
    assert first.status == "completed", first.output
    assert "tfruns:" not in first.output != "", first.output
    for args in ([], words):
        again = train("train.py", first.flags, args=args, check=False)
        assert again.status == "completed", again.output
        lines = zip(first.output.splitlines(), again.output.splitlines(), strict=True)
        assert not (differing := [pair for pair in lines if pair[0] != pair[1]]), differing
        assert not (differing := _spelled(again.flags) ^ _spelled(first.flags)), differing


def _spelled(flags):
    return {(name, repr(value)) for name, value in flags.items()}


def parameters(declared):
    return ", ".join(f"{name}: {text}" for name, text in declared.items())


#: A body for a function, which prints what it was called with.
PRINT_LOCALS = "[print(name, repr(value)) for name, value in sorted(locals().items())]"
