"""Hydra apps, OmegaConf by itself, and the readers of config files that few install."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support import ROOT, python, script, tfruns
from tfruns_py import FlagError, latest_run, ls_runs, rerun, run_info, train, tune

APP = """
    import hydra, random, tfruns_py
    from omegaconf import OmegaConf
    OmegaConf.register_new_resolver("draw", lambda: print("drawn") or random.random())
    @hydra.main(version_base=None, config_path="conf", config_name="config")
    def main(cfg):
        cfg.steps *= 2
        tfruns_py.log_metrics({"val/acc": 1 / cfg.optim.lr})
        print(cfg.optim.lr, cfg.model.width, repr(cfg.note))
        return cfg.optim.lr
    main()
"""
CONFIG = """
    defaults: [{model: small}, _self_]
    optim: {lr: 0.1, decay: "${.lr}"}
    steps: 5
    note: x
    chance: ${draw:}
"""
FLAGS = {"model": "small", "model.width": 1, "optim.lr": 0.1, "optim.decay": 0.1, "steps": 10}
FLAGS |= {"note": "x", "chance": "${draw:}"}


@pytest.fixture
def app():
    script(CONFIG, "conf/config.yaml"), script("size: 3", "conf/extra/on.yaml")
    script("width: 1", "conf/model/small.yaml"), script("width: 9\ndepth: 2", "conf/model/big.yaml")
    return script(APP)


def test_the_resolved_config_and_the_choices_are_flags(app):
    run = train(app, args=["model=big", "optim.lr=0.5"])
    changed = {"model": "big", "model.width": 9, "model.depth": 2}
    assert run.flags == FLAGS | changed | {"optim.lr": 0.5, "optim.decay": 0.5}
    assert (run.output, run.evaluation) == ("0.5 9 'x'\n", {"result": 0.5})
    assert any(name.endswith(".hydra/config.yaml") for name in run.provenance.files)
    again = rerun(run)
    assert (again.flags, again.output) == (run.flags, run.output)


def test_flags_become_overrides_and_win_over_the_command_line(app):
    given = {"model": "big", "model.depth": 4, "extra": "on", "note": "a, 'b'=\\", "+new": 1}
    run = train(app, given, args=["model=small", "note=y"])
    assert given.items() - run.flags.items() == {("+new", 1)}
    assert (run.flags["new"], run.flags["extra.size"], run.flags["model.width"]) == (1, 3, 9)
    assert list(tune(app, {"optim.lr": [0.3, 0.4]}).eval_result) == [0.3, 0.4]
    with pytest.raises(FlagError, match=r"Unknown flag 'optim\.lrr'.*Did you mean 'optim\.lr'"):
        tune(app, {"optim.lrr": [0.3, 0.4]})


def test_each_job_of_a_multirun_is_a_run(app):
    done = tfruns("train", "--flag", "model=big", app, "--multirun", "optim.lr=0.5,0.25,0")
    assert "and held 3 runs. To list them" in done.stderr
    *jobs, whole = map(run_info, ls_runs().id)
    assert (whole.status, whole.flags, whole.metrics, whole.evaluation) == ("failed", {}, {}, {})
    assert whole["error_message"].startswith("ZeroDivisionError")
    assert [(job["optim.lr"], job["model"], job.status, job.metrics) for job in jobs[::-1]] == [
        (0.5, "big", "completed", {"val/acc": 2}),
        (0.25, "big", "completed", {"val/acc": 4}),
        (0, "big", "failed", {}),
    ]
    assert {(job["prop_parent"], job["sweep"]) for job in jobs} == {(whole.id, whole.id)}


def test_a_config_that_the_script_composes_itself(app):
    source = """
        import hydra
        with hydra.initialize("conf", version_base=None):
            print(hydra.compose("config", ["model=big"]).optim.decay)
    """
    run = train(script(source), {"optim.lr": 0.5})
    assert (run.output, run.flags["model.width"]) == ("0.5\n", 9)


def test_the_example_gives_the_same_with_and_without_us(no_tensorflow):
    shutil.copytree(ROOT / "examples" / "hydra_digits", ".", dirs_exist_ok=True)
    words = ["train.py", "-m", "epochs=2", "optim.lr=0.01,0.003", "hydra.sweep.dir=out"]
    plain, weights = python(*words), Path("out/1/model.pt").read_bytes()
    shutil.rmtree("out")
    tracked = tfruns("train", *words)
    assert re.sub(r"\[20.*?]", "", tracked.stdout) == re.sub(r"\[20.*?]", "", plain.stdout)  # times
    assert Path("out/1/model.pt").read_bytes() == weights
    job = latest_run()
    assert job.metrics == {"val/acc": pytest.approx(float(plain.stdout.split()[-1]), abs=1e-4)}


def test_omegaconf_by_itself():
    script("optim: {lr: 0.1, momentum: 0.9}\nrate: ${optim.lr}", "base.yaml")
    source = """
        from omegaconf import OmegaConf
        cfg = OmegaConf.merge(OmegaConf.load("base.yaml"), OmegaConf.from_cli())
        OmegaConf.merge({"other": 1}, cfg.optim)
        print(cfg.rate, cfg.optim.momentum)
    """
    run = train(script(source), {"optim.lr": 0.5}, args=["optim.momentum=0", "optim.lr=0.2"])
    assert run.output == "0.5 0\n"
    assert run.flags == {"optim.lr": 0.5, "optim.momentum": 0, "rate": 0.5}


INDIRECT = """
    a: ${draw:}
    name: a
    how: draw
    plain: ${a}
    nested: ${${name}}
    by_name: ${${how}:}
    selected: ${oc.select:a,5}
    decoded: ${oc.decode:${oc.env:HIDDEN}}
    lookalike: ${oc.mine:}
    inner: {items: [1, "${a}", "${lr}"]}
    listed: ${oc.dict.values:inner}
    lr: 0.1
    rate: ${oc.select:lr}
"""


@pytest.mark.parametrize(
    "start",
    [
        "main(OmegaConf.load('config.yaml'))",
        "hydra.main(version_base=None, config_path='.', config_name='config')(main)()",
    ],
    ids=["omegaconf", "hydra"],
)
def test_the_scripts_own_resolver_is_never_called_however_it_is_reached(start, monkeypatch):
    monkeypatch.setenv("HIDDEN", "${draw:}")
    script(INDIRECT, "config.yaml")
    source = f"""
        import hydra, itertools, tfruns_py
        from omegaconf import OmegaConf
        calls = itertools.count()
        for name in ("draw", "oc.mine"):
            OmegaConf.register_new_resolver(name, lambda: next(calls))
        def main(cfg):
            tfruns_py.log_metrics({{"loss": 1}})
            print(cfg.nested, cfg.selected, cfg.rate)
            return cfg
        {start}
    """
    run = train(script(source), {"lr": 0.5})
    assert run.output == "0 1 0.5\n"
    assert (run.flags["nested"], run.flags["selected"]) == ("${${name}}", "${oc.select:a,5}")
    assert (run.flags["rate"], run.flags["inner.items"]) == (0.5, [1, "${a}", 0.5])


def test_nor_is_it_called_for_a_defaults_list_or_a_config_in_a_namespace(app):
    script("defaults: [{model: small}, _self_]\nlr: 1\nchance: ${draw:}", "conf/config.yaml")
    source = """
        import argparse, hydra, itertools, tfruns_py
        from omegaconf import OmegaConf
        calls = itertools.count()
        OmegaConf.register_new_resolver("draw", lambda: next(calls) and "big" or "small")
        @hydra.main(version_base=None, config_path="conf", config_name="config")
        def main(cfg):
            parser = argparse.ArgumentParser()
            parser.set_defaults(cfg=cfg)
            parser.add_argument("--unused"), parser.parse_args([])
            tfruns_py.log_metrics({"loss": 1})
            print(next(calls), cfg.lr)
        main()
    """
    script(source)
    for words in ([], ["model=${draw:}"]):
        assert train(app, {"lr": 2}, args=words).output == python(app, *words, "lr=2").stdout != ""


@pytest.mark.parametrize(
    ("file", "text", "how"),
    [
        ("a.yaml", "lr: 0.1", "from ruamel.yaml import YAML; cfg = YAML().load(open(sys.argv[1]))"),
        ("a.toml", "lr = 0.1", "import toml; cfg = toml.load(sys.argv[1])"),
    ],
)
def test_other_readers_of_config_files(file, text, how):
    run = train(
        script(f"import sys; {how}; print(cfg['lr'])"), {"lr": 2}, args=[script(text, file)]
    )
    assert (run.output, run.flags) == ("2.0\n", {"lr": 2})
