"""Scores the reader of printed numbers on a corpus: python -m tests.launch.observed.corpus

A style is a title after `##`, its output, and after `=>` each point that a person would want.
"""

from collections import Counter

from tests.support import DATA
from tfruns_py.launch.observed.printed import LineReader


def points_in(text, patterns=()):
    points = []
    reader = LineReader(lambda *point: points.append(point), patterns)
    reader.read(text)
    reader.finish()
    return points


def score(name):
    """The number of styles, and the right, false and missed points, each with its style."""
    found, wanted = Counter(), Counter()
    styles = (DATA / "output" / name).read_text("utf-8").split("## ")[1:]
    for style in styles:
        title, _, rest = style.partition("\n")
        text, _, labels = rest.rpartition("\n=>")
        points = points_in(text.replace(r"\t", "\t").replace(r"\r", "\r"))
        found.update((title, curve, repr(value)) for curve, value, _ in points)
        pairs = (label.split("=") for label in labels.split())
        wanted.update((title, curve, repr(float(value))) for curve, value in pairs)
    return len(styles), found & wanted, found - wanted, wanted - found


if __name__ == "__main__":
    for file in sorted((DATA / "output").iterdir()):
        styles, right, false, missed = score(file.name)
        print(
            f"{file.name}: {styles} styles, precision {right.total()}/{(right + false).total()},"
            f" recall {right.total()}/{(right + missed).total()}"
        )
        for kind, points in {"false": false, "missed": missed}.items():
            for point in points:
                print(" ", kind, *point, sep=" | ")
