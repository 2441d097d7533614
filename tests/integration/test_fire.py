import pytest

from tests.support import python, script
from tfruns_py import rerun, train, tune
from tfruns_py.errors import RunFailed

FUNCTION = """
    import fire
    LIMIT = 3
    def main(data, lr=0.1, layers=(8, 4), amp=True, *, name=None):
        print(repr(data), lr, layers, amp, name)
    fire.Fire(main)
"""


def test_a_functions_parameters_are_flags_that_can_be_passed_back():
    run = train(script(FUNCTION), args=["mnist", "0.5", "--name", "a"])
    assert run.output == python("train.py", "mnist", "0.5", "--name", "a").stdout
    assert run.flags == {"data": "mnist", "lr": 0.5, "layers": [8, 4], "amp": True, "name": "a"}
    again = train("train.py", run.flags)
    assert (again.output, again.flags) == (run.output, run.flags)


def test_a_flag_replaces_a_typed_positional_and_shifts_no_other():
    run = train(script(FUNCTION), {"data": "007", "amp": False}, args=["mnist", "0.5"])
    assert run.output == "'007' 0.5 (8, 4) False None\n"


def test_a_mistyped_flag_stops_the_function_before_it_runs():
    with pytest.raises(RunFailed, match=r"Unknown flag 'lrr'.*'lr'") as caught:
        train(script(FUNCTION), {"lrr": 1}, args=["mnist"])
    assert "mnist" not in caught.value.run.output


def test_a_class_and_its_method_in_a_dict_of_commands_are_swept_together():
    source = """
        import fire
        class Model:
            def __init__(self, width=2): self.width = width
            def fit(self, lr, **more): print(self.width, lr, more)
        fire.Fire({"model": Model, "other": print})
    """
    grid = {"width": [4], "lr": [0.1, 0.2], "decay": [1]}
    runs = tune(script(source), grid, args=["model", "fit"])
    assert sorted(runs["flag_lr"]) == [0.1, 0.2]
    assert rerun(runs["id"].iloc[0], {"lr": 3}).output == "4 3 {'decay': 1}\n"


def test_a_changed_parameter_is_recorded_as_used_and_a_rerun_repeats_the_run():
    source = """
        import fire, time
        def main(lr=0.1, seed=time.time_ns()):
            lr *= 4
            print(lr, seed)
        fire.Fire(main)
    """
    run = train(script(source), {"lr": 0.5})
    assert run.flags["lr"] == 2
    assert rerun(run).flags == run.flags
