"""A project with a made-up secret at every way into a run, and ways to search for them."""

import contextlib
import os
import re
import subprocess
from pathlib import Path

from tests.support import script

#: Each secret is `planted`, a digit and the way by which it came in, as in `planted0config`.
_PLANTED = re.compile(rb"planted0[a-z]+")
_NOBODY = 65534

TRAIN = """
    import argparse, json, os, pickle, sys, tempfile, zipfile
    import yaml
    from tfruns_py import log_metrics, log_properties, run_dir

    print(sys.argv)
    WANDB_API_KEY = "planted0constant"
    os.environ["OPENAI_API_KEY"] = "".join(["planted0", "putenv"])
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("api_key")
    parser.add_argument("--verbose", action="store_true")
    parser.add_argument("--hub-token", help="Whose", default="planted0default")
    for option in ("--password", "--config", "--header", "--auth", "--client-secret"):
        parser.add_argument(option)
    args = parser.parse_args()
    config = yaml.safe_load(open(args.config))
    files = json.load(open("key.json")), json.load(open("keys/cloud.json"))
    seen = [WANDB_API_KEY, *vars(args).values(), *config["db"].values()]
    seen += [os.environ[name] for name in ("HF_TOKEN", "OPENAI_API_KEY", "DATABASE_URL")]
    assert "*" not in str([seen, files]), seen

    print(args, *seen, sep="\\n")
    for letter in args.password + "\\n":
        os.write(1, letter.encode())
    print("test 1: loss 0.1, token=5")
    log_metrics(loss=0.1)
    log_properties(sent=f"with {args.password}")
    os.makedirs("out", exist_ok=True)
    if os.path.exists("out/last.json"):
        earlier = [json.load(open("out/args.json")), pickle.load(open("out/model.pkl", "rb"))]
        assert [each["api_key"] for each in earlier] == [args.api_key] * 2
        print("goes on from", open("out/last.json").read())
    json.dump(vars(args), open("out/args.json", "w"))
    yaml.safe_dump(config, open("out/config.yaml", "w"))
    pickle.dump(vars(args), open("out/model.pkl", "wb"))
    with zipfile.ZipFile("out/model.pt", "w") as archive:
        archive.writestr("data.pkl", pickle.dumps(vars(args)))
    (run_dir() / "train.log").write_text(str(seen))

    os.write(os.open("out/session", os.O_CREAT | os.O_WRONLY, 0o600), b"planted0" + b"written")
    os.makedirs("out/vault", 0o700, exist_ok=True)
    open("out/vault/key.svg", "w").write("planted0" + "vault")
    descriptor, draft = tempfile.mkstemp(dir="out")
    os.write(descriptor, b'{"epoch": 3}')
    os.replace(draft, "out/last.json")
    if args.verbose:
        raise ValueError(f"refused {args.api_key} and {config['db']['password']}")
"""
ARGS = ["cifar", "--verbose", "planted0positional", "--password", "planted0option"]
ARGS += ["--auth", "planted0variable"]
FLAGS = {"config": "config.yaml", "client_secret": "planted0flag"}
FLAGS |= {"header": "Bearer planted0variable"}
#: What `rerun` and `resume_run` ask for.
AGAIN = {"api_key": "planted0positional", "password": "planted0option"}
AGAIN |= {"client_secret": "planted0flag"}


def plant(monkeypatch):
    script(TRAIN)
    script("lr: 0.1\ndb:\n  user: me\n  password: planted0config\n", "config.yaml")
    Path(script('{"id": "planted0keyfile"}', "key.json")).chmod(0o600)
    Path(script('{"id": "planted0keyfolder"}', "keys/cloud.json")).parent.chmod(0o700)
    monkeypatch.setenv("HF_TOKEN", "planted0variable")
    monkeypatch.setenv("DATABASE_URL", "postgresql://me:planted0url@host/db")


def planted_in(content):
    content = content.encode() if isinstance(content, str) else content
    return {found.decode() for found in _PLANTED.findall(content)}


def _find(folder, *conditions, **options):
    """By `find`, which can look as another user."""
    words = ["find", ".", "-type", "f", *conditions]
    names = subprocess.run(words, cwd=folder, capture_output=True, check=False, **options)
    return [Path(folder, os.fsdecode(name)) for name in names.stdout.splitlines()]


def leaks_below(folder, files=None):
    """The secrets in each file that has some."""
    found = {}
    for file in _find(folder) if files is None else files:
        with contextlib.suppress(FileNotFoundError):  # a live run's draft
            found[str(file.relative_to(folder))] = planted_in(file.read_bytes())
    return {name: secrets for name, secrets in found.items() if secrets}


def readable_by_others(folder):
    """The files below a folder that another user can read, if she can get to that folder."""
    if os.getuid() == 0:
        as_nobody = {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}
        return _find(folder, "-readable", **as_nobody)
    return [
        file
        for file in _find(folder, "-perm", "-004")
        if all((folder / above).stat().st_mode & 1 for above in file.relative_to(folder).parents)
    ]


def leaks_to_others(folder):
    files = readable_by_others(Path(folder))
    assert files
    return leaks_below(Path(folder), files)
