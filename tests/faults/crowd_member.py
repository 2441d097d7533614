"""One of many processes that use a store at once. It prints what it did, as JSON."""

import json
import random
import sys
from pathlib import Path

from tfruns_py import clean_runs, col, ls_runs, tag_runs, train

number, rounds = map(int, sys.argv[1:])
chance = random.Random(number)
done = {"trained": {}, "tagged": {}, "cleaned": []}
Path(f"ready.{number}").touch()
sys.stdin.read()

for turn in range(rounds):
    name = f"{number}.{turn}"
    run = train("train.py", {"value": number * 100 + turn}, name=name, echo=False)
    done["trained"][run.id] = number * 100 + turn
    listed = ls_runs().id
    assert listed.is_unique
    assert run.id in {*listed, *ls_runs(archived=True).id}
    done["tagged"][name] = tag_runs(col("id").contains(chance.choice("abcdef")), add=name)
    done["cleaned"] += clean_runs(col("completed") & col("id").contains(chance.choice("abcghi")))
print(json.dumps(done))
