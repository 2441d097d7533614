import pytest

from tests.support import python, script
from tfruns_py import rerun, run_info, train, tune
from tfruns_py.errors import RunFailed

pytestmark = pytest.mark.usefixtures("no_tensorflow")

COMMANDS = """
    import enum, time
    from typing import Optional
    from jsonargparse import CLI
    class Mode(enum.Enum):
        fast = 1
        slow = 2
    class Net:
        def __init__(self, width: int = 2): self.width = width
    class Deep(Net):
        def __init__(self, width: int = 8, depth: int = 3): self.width = width * depth
    def fit(data: str, net: Optional[Net] = None, lr: float = 0.1, mode: Mode = Mode.fast,
            sizes: list[int] = [1], amp: bool = False, steps: int = 1, seed: int = time.time_ns()):
        steps *= 2
        print(data, net and net.width, lr, mode.name, sizes, amp, steps)
    def score(split: str = "test"): ...
    CLI([fit, score])
"""


def test_options_and_config_files_are_flags_that_can_be_passed_back():
    script("net: {class_path: Deep, init_args: {depth: 5}}\nlr: 0.3\n", "deep.yaml")
    args = ["fit", "mnist", "--config", "deep.yaml", "--mode=slow", "--seed=1"]
    run = train(script(COMMANDS), args=args)
    assert run.output == python("train.py", *args).stdout == "mnist 40 0.3 slow [1] False 2\n"
    assert run.flags == {
        "subcommand": "fit",
        "config": "deep.yaml",
        "data": "mnist",
        "net.class_path": "__main__.Deep",
        "net.width": 8,
        "net.depth": 5,
        "lr": 0.3,
        "mode": 2,
        "sizes": [1],
        "amp": False,
        "steps": 2,
        "seed": 1,
    }
    for typed in ([], args):
        assert train("train.py", {**run.flags, "steps": 1}, args=typed).flags == run.flags


def test_flags_choose_a_class_and_win_over_what_was_typed():
    flags = {"net.depth": 2, "net": "Deep", "data": "cifar", "lr": 1e-5, "sizes": 4, "amp": True}
    run = train(script(COMMANDS), flags, args=["fit", "mnist", "--lr=3"])
    assert run.output == "cifar 16 1e-05 fast [4] True 2\n"


def test_a_rerun_repeats_a_default_from_the_clock_and_changes_nothing_twice():
    run = train(script(COMMANDS), {"steps": 4}, args=["fit", "mnist"])
    assert run.flags["steps"] == 8
    assert rerun(run).flags == run.flags


@pytest.mark.parametrize("name", ["lrr", "net.depth", "split"])
def test_a_flag_that_the_chosen_command_and_class_lack_stops_the_script(name):
    with pytest.raises(RunFailed, match=f"Unknown flag '{name}'"):
        train(script(COMMANDS), {name: 1}, args=["fit", "mnist", "--net=Net"])


@pytest.mark.parametrize("parsing", ["parse_args(['--config=c.yaml'])", "parse_path('c.yaml')"])
def test_a_scripts_own_parser_is_set_and_read_again(parsing):
    script("optim: {lr: 0.5}\nepochs: 4", "c.yaml")
    source = f"""
        from jsonargparse import ActionConfigFile, ActionYesNo, ArgumentParser
        parser = ArgumentParser()
        parser.add_argument("--config", action=ActionConfigFile)
        parser.add_argument("--optim.lr", type=float)
        parser.add_argument("--epochs", type=int)
        parser.add_argument("--seed", type=bool | int, default=True)
        parser.add_argument("--extra", type=dict, default={{"a": 1, "b": 2}})
        parser.add_argument("--sizes", type=int, nargs="+")
        parser.add_argument("--amp", action=ActionYesNo, default=True)
        config = parser.{parsing}
        config.epochs += 1
        print(config.optim.lr, config.sizes, config.amp, config.seed, config.extra)
    """
    flags = {"optim": {"lr": 2}, "sizes": [1, 2], "amp": False, "seed": 1, "extra.a": 3}
    run = train(script(source), flags)
    assert run.output == "2.0 [1, 2] False 1 {'a': 3, 'b': 2}\n"
    assert (run.flags["optim.lr"], run.flags["epochs"]) == (2, 5)


def test_lightning_cli_is_swept_and_trains_as_it_does_untracked():
    script("trainer: {max_epochs: 2, enable_progress_bar: false}\ndata: {batch: 2}\n", "c.yaml")
    source = """
        import lightning, torch
        from lightning.pytorch.cli import LightningCLI
        class Model(lightning.LightningModule):
            def __init__(self, lr: float, batch: int = 1):
                super().__init__()
                self.save_hyperparameters()
                self.layer = torch.nn.Linear(1, 1)
            def training_step(self, x):
                loss = self.layer(x).square().mean()
                self.log("loss", loss, on_epoch=True, on_step=False)
                return loss
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), self.hparams.lr)
        class Data(lightning.LightningDataModule):
            def __init__(self, batch: int = 4):
                super().__init__()
                self.batch = batch
            def train_dataloader(self):
                return torch.utils.data.DataLoader(torch.randn(8, 1), self.batch)
        class CLI(LightningCLI):
            def add_arguments_to_parser(self, parser):
                parser.link_arguments("data.batch", "model.batch")
        print("weight", CLI(Model, Data).model.layer.weight.item())
    """
    args = ["fit", "--config", "c.yaml"]
    run = run_info(tune(script(source), {"model.lr": [0.1]}, args=args)["id"].iloc[0])
    weight = python("train.py", *args, "--model.lr=0.1").stdout.splitlines()[-1]
    assert weight.startswith("weight")
    assert weight in run.output
    assert "tfruns:" not in run.output
    expected = {"model.lr": 0.1, "data.batch": 2, "trainer.max_epochs": 2, "seed_everything": 0}
    assert expected.items() <= run.flags.items()
    assert not {"lr", "batch", "model.batch"} & run.flags.keys()
    again = train("train.py", run.flags)
    assert (again.flags, again["loss"]) == (run.flags, run["loss"])
