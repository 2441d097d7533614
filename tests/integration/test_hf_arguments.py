from importlib.metadata import version

import pytest
from packaging.version import Version

from tests.support import python, script
from tfruns_py import rerun, train
from tfruns_py.errors import RunFailed

pytestmark = pytest.mark.usefixtures("no_tensorflow")

SOURCE = """
    import sys
    from dataclasses import dataclass, field
    from transformers import HfArgumentParser, TrainingArguments
    @dataclass
    class Data:
        name: str
        length: int = 8
        splits: list[str] = field(default_factory=lambda: ["train"])
        def __post_init__(self):
            self.length *= 2
    parser = HfArgumentParser((Data, TrainingArguments))
    if sys.argv[-1].endswith(".yaml"):
        data, training = parser.parse_yaml_file(sys.argv[-1])
    else:
        data, training = parser.parse_args_into_dataclasses()
    training.seed += 1
    print(data, training.learning_rate, training.eval_steps, training.seed)
"""


def test_the_dataclasses_are_the_flags_as_training_has_them():
    is_old = Version(version("transformers")) < Version("4.41")
    strategy = "--evaluation_strategy" if is_old else "--eval_strategy"
    args = ["--name", "imdb", "--report_to", "none", "--output_dir", "out", strategy, "steps"]
    run = train(script(SOURCE), {"learning_rate": 0.5}, args=args)
    assert run.output.endswith(python("train.py", *args, "--learning_rate=0.5").stdout or "?")
    expected = {"length": 16, "learning_rate": 0.5, "seed": 43, "eval_steps": 500, "do_eval": True}
    assert expected.items() <= run.flags.items()
    assert train("train.py", {**run.flags, "length": 8, "seed": 42}).flags == run.flags


@pytest.mark.filterwarnings(
    "ignore:The flags 'logging_dir' differ"
)  # version 4 puts the time in it
def test_a_file_is_set_and_rerun():
    script(
        "name: imdb\noutput_dir: out\nlearning_rate: 0.1\nlr_scheduler_kwargs: {a: 1}\n", "c.yaml"
    )
    run = train(script(SOURCE), {"learning_rate": 0.5, "splits": "dev"}, args=["c.yaml"])
    assert run.output.endswith("Data(name='imdb', length=16, splits=['dev']) 0.5 None 43\n")
    expected = {"name": "imdb", "length": 16, "lr_scheduler_kwargs.a": 1, "weight_decay": 0}
    assert expected.items() <= run.flags.items()
    assert rerun(run).flags | {"logging_dir": ""} == run.flags | {"logging_dir": ""}


@pytest.mark.parametrize("args", [["--name=a"], ["c.json"]])
def test_a_mistyped_flag_stops_the_script(args):
    script('{"name": "a"}', "c.json")
    source = SOURCE.replace("yaml", "json").replace(", TrainingArguments", "")
    with pytest.raises(RunFailed, match=r"Unknown flag 'lenght'.*'length'"):
        train(script(source), {"lenght": 1}, args=args)
