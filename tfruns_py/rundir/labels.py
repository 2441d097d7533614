"""A run's tags."""

from collections.abc import Iterable

Tags = Iterable[str] | str


def as_tags(tags: Tags) -> list[str]:
    return list(dict.fromkeys([tags] if isinstance(tags, str) else map(str, tags or ())))
