"""In any history of a project, no row holds another run's number, and the right runs are stale.

Each checkpoint carries a token of the attempt that wrote it, and the scripts keep a diary of what
they really loaded. The model knows only that diary and the files.
"""

import json
import random
from pathlib import Path

import pytest

from tests.faults.campaign import IS_LONG
from tests.support import script
from tfruns_py import clean_runs, ls_runs, resume_run, run_info, stale_runs, train, tune

#: Where the script saves, and how it finds the latest. The last two are shared by all runs.
LAYOUTS = ["last.json", "out/epoch*.pt", "../ckpt/m.pt", "{scratch}/m.pt"]
COMMON = """
    import glob, json, os, random
    from tfruns_py import flags, log_eval, log_metrics, run_dir

    found = sorted(glob.glob(LAYOUT))
    step, token = json.load(open(found[-1])) if found else (0, 0)

    def note(**facts):
        facts |= {"run": run_dir().name, "loaded": token, "from": found and found[-1]}
        open(DIARY, "a").write(json.dumps(facts) + "\\n")
"""
FIT = """
    import model
    flags(seed=0)
    data, own = open("data.txt").read(), random.SystemRandom().randrange(1, 2**24)
    log_metrics(loss=1, step=step), log_metrics(loss=1, step=step + 1)
    file = LAYOUT.replace("*", f"{step + 2:03}")
    os.makedirs(os.path.dirname(file) or ".", exist_ok=True)
    json.dump([step + 2, own], open(file, "w"))
    note(data=data, code=model.version(), token=own, to=file)
"""
TEST = """
    log_eval(token=token)
    note(data=open("test.txt").read())
"""


class History:
    def __init__(self, seed, folder):
        self.chance, self.diary = random.Random(seed), folder / "diary"
        self.layout = LAYOUTS[seed % len(LAYOUTS)].format(scratch=folder / "scratch")
        self.is_kept = not self.layout.startswith(("/", ".."))
        common = COMMON.replace("LAYOUT", repr(self.layout)).replace("DIARY", repr(str(self.diary)))
        script(common + FIT.replace("LAYOUT", repr(self.layout))), script(common + TEST, "test.py")
        self.now = {"data.txt": "0", "test.txt": "0", "model.py": 0}
        #: By run: the diary's entries for its attempts, its parent, and its last evaluation.
        self.attempts, self.parents, self.tested = {}, {}, {}
        self.live, self.told = [], 0
        self.save()

    def save(self):
        """Each time anew, and with another comment, which is no change."""
        script(self.now["data.txt"], "data.txt"), script(self.now["test.txt"], "test.txt")
        script(
            f"# {self.chance.random()}\ndef version(): return {self.now['model.py']}", "model.py"
        )

    def news(self):
        lines = self.diary.read_text().splitlines() if self.diary.exists() else []
        new, self.told = lines[self.told :], len(lines)
        return list(map(json.loads, new))

    def add(self, run, entry):
        self.attempts.setdefault(run.id, []).append(entry)
        if run.status == "completed" and run.id not in self.live:
            self.live.append(run.id)

    def writer(self, token):
        return next(
            (r for r, own in self.attempts.items() if token in [e["token"] for e in own]), None
        )

    def family(self, run_id):
        return [run_id, *self.family(self.parents[run_id])] if run_id in self.parents else [run_id]

    # The steps

    def edit(self):
        name = self.chance.choice(list(self.now))
        self.now[name] = type(self.now[name])(self.chance.randrange(3))
        self.save()

    def train(self):
        run = train("train.py", {"seed": self.chance.randrange(99)}, echo=False)
        [entry] = self.news()
        assert run.properties.get("read_from", [None]) == [self.writer(entry["loaded"])]
        self.add(run, entry)

    def sweep(self):
        tune("train.py", {"seed": [1, 2]}, echo=False)
        for entry in self.news():
            run = run_info(entry["run"])
            assert (run.status == "completed") == (not entry["loaded"])
            assert run.status == "completed" or self.layout.startswith("/")
            self.add(run, entry)

    def build_on(self):
        parent = self.chance.choice(self.live)
        run = train("train.py", parent=parent, check=False, echo=False)
        [entry] = self.news()
        is_parents = entry["loaded"] == self.attempts[parent][-1]["token"]
        assert is_parents or not self.is_kept
        assert run.status == "failed" or self.writer(entry["loaded"]) in (
            None,
            *self.family(parent),
        )
        self.parents[run.id] = parent
        self.add(run, entry)

    def resume(self):
        first = run_info(self.chance.choice(self.live))
        run = resume_run(first, check=False, echo=False)
        [entry] = self.news()
        if run.id == first.id:
            assert self.writer(entry["loaded"]) == first.id
            self.tested.pop(run.id, None)
        else:
            assert not self.is_kept
            assert run_info(first.id).to_dict() == first.to_dict()
            self.parents |= {run.id: self.parents[first.id]} if first.id in self.parents else {}
        self.add(run, entry)

    def evaluate(self):
        run_id = self.chance.choice(self.live)
        has_joined = train("test.py", into=run_id, check=False, echo=False).id == run_id
        [entry] = self.news()
        assert has_joined or not self.is_kept
        self.tested |= {run_id: entry} if has_joined else {}

    def clean(self):
        self.live.remove(run_id := self.chance.choice(self.live))
        clean_runs(run_id)

    # The model

    def is_trained_on_old(self, run_id, seen=()):
        for entry in self.attempts[run_id]:
            if (entry["data"], entry["code"]) != (self.now["data.txt"], self.now["model.py"]):
                return True
            if self.writer(entry["loaded"]) not in (None, run_id) and self.is_gone(run_id, entry):
                return True
        others = {self.writer(entry["loaded"]) for entry in self.attempts[run_id]}
        others = (others | {self.parents.get(run_id)}) - {None, run_id, *seen}
        return any(self.is_trained_on_old(other, (*seen, run_id)) for other in others)

    def is_gone(self, run_id, entry):
        """Whether the checkpoint that a run began from has changed, other than by that run."""
        writer, file = self.writer(entry["loaded"]), Path(entry["from"])
        if writer in self.family(run_id):
            saved = [each["token"] for each in self.attempts[writer] if each["to"] == entry["from"]]
            return saved[-1] != entry["loaded"]
        is_kept = entry["to"] != entry["from"]
        return is_kept and json.loads(file.read_text())[1] != entry["loaded"]

    def check(self):
        table = ls_runs()
        for row in table.to_dict("records"):
            if (token := row.get("eval_token")) == token and token is not None:
                assert token == self.attempts[row["id"]][-1]["token"]
        retest = {r for r, entry in self.tested.items() if entry["data"] != self.now["test.txt"]}
        stale = {r for r in table.id if r in retest or self.is_trained_on_old(r)}
        assert set(stale_runs().id) == stale


@pytest.mark.filterwarnings("ignore::tfruns_py.TfrunsWarning")
@pytest.mark.parametrize("seed", range(60 if IS_LONG else 2))
def test_any_history(seed, tmp_path):
    history = History(seed, tmp_path)
    steps = [
        "train",
        "sweep",
        "edit",
        "edit",
        "build_on",
        "resume",
        "evaluate",
        "evaluate",
        "clean",
    ]
    for step in ["train", *history.chance.sample(steps * 2, 18 if IS_LONG else 12)]:
        print(step := step if history.live else "train")
        getattr(history, step)()
        history.check()
