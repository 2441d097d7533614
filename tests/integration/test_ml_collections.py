import pytest

from tests.support import python, script
from tfruns_py import rerun, train, tune
from tfruns_py.errors import RunFailed, TfrunsWarning


@pytest.fixture(autouse=True)
def app():
    config = """
        import ml_collections
        def get_config(size="small"):
            config = ml_collections.ConfigDict()
            config.lr, config.steps, config.betas = 0.1, 10, (0.9, 0.99)
            config.end_lr = config.get_ref("lr") / 10
            config.model = {"width": 2 if size == "small" else 8, "bias": True}
            return config
    """
    script(config, "base.py")
    script("""
        from absl import app, flags
        from ml_collections import config_flags
        flags.DEFINE_string("workdir", "out", "")
        config_flags.DEFINE_config_file("config", None, lock_config=True)
        flags.mark_flag_as_required("config")
        def main(_):
            c = flags.FLAGS.config
            c.steps *= 2
            print(c.lr, c.end_lr, c.steps, c.betas, c.model.width, c.model.bias)
        app.run(main)
    """)


def test_each_field_is_a_flag_with_the_value_that_was_used():
    args = ["--config", "base.py", "--config.lr=0.5"]
    run = train("train.py", args=args)
    assert run.output == python("train.py", *args).stdout
    assert run.flags == {
        "workdir": "out",
        "config": "base.py",
        "config.lr": 0.5,
        "config.end_lr": 0.05,
        "config.steps": 20,
        "config.betas": [0.9, 0.99],
        "config.model.width": 2,
        "config.model.bias": True,
    }
    assert rerun(run).flags == run.flags
    assert train("train.py", {**run.flags, "config.steps": 10}).flags == run.flags
    with pytest.warns(TfrunsWarning, match="'config.end_lr' differ"):
        assert rerun(run, {"config.lr": 2}).flags["config.end_lr"] == 0.2
    with pytest.warns(TfrunsWarning, match="'config.model.width' differ"):
        assert rerun(run, {"config": "base.py:big"}).output == "0.5 0.05 20 (0.9, 0.99) 8 True\n"


def test_fields_are_swept():
    grid = {"config.lr": [1, 2], "config.model.bias": [False], "config.betas": [[0.5, 0.6]]}
    runs = tune("train.py", grid, args=["--config=base.py"])
    assert sorted(runs["flag_config.end_lr"]) == [0.1, 0.2]
    assert rerun(runs["id"].iloc[0]).output.endswith(" (0.5, 0.6) 2 False\n")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"config.lrr": 1}, r"Unknown flag 'config.lrr'.*'config.lr'"),
        ({"config.steps": "many"}, "'config.steps' needs a value of type int"),
    ],
)
def test_a_bad_flag_stops_the_script(flags, message):
    with pytest.raises(RunFailed, match=message):
        train("train.py", {"config": "base.py", **flags})
