"""Libraries, launchers and other versions of Python read a run's saved source too."""

import sys

import pytest

from tests.support import interpreter, script
from tests.workspace.editing import WAITS, delete, edit, edited_meanwhile


@pytest.mark.parametrize("change", [edit, delete])
def test_hydra_and_omegaconf(change):
    source = """\
import hydra, omegaconf
@hydra.main(config_path="conf", config_name="config", version_base=None)
def main(config):
    print(config.model.size, omegaconf.OmegaConf.load("extra.yaml").lr)
main()
"""
    script("defaults: [_self_, {model: small}]\nn: 0", "conf/config.yaml")
    script("size: 3", "conf/model/small.yaml"), script("lr: 0.1", "extra.yaml")
    for run in edited_meanwhile(script(WAITS + source), change):
        assert (run.output, run["flag_model.size"]) == ("3 0.1\n", 3)
        assert run.provenance.source["conf/model/small.yaml"].read_text() == "size: 3"


def test_torchrun():
    script(f"{WAITS}n = 0\nimport helper"), script("print('saved')", "helper.py")
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=1", "train.py"]
    assert all("saved" in run.output for run in edited_meanwhile(command, delete))


@pytest.mark.parametrize("change", [edit, delete])
@pytest.mark.parametrize("version", ["3.9", "3.14"])
def test_other_versions_of_python(version, change):
    source = """\
n = 0
import glob, pathlib, pickle, pack.model
[file] = pathlib.Path("conf").glob("*.json")
assert pickle.loads(pickle.dumps(open)) is open and file.is_file() and glob.glob("conf/*")
print(n, file.read_text(), pack.model.SIZE, __spec__)
"""
    script("7", "conf/a.json"), script("SIZE = 3", "pack/model.py")
    runs = edited_meanwhile(script(WAITS + source), change, python=interpreter(version))
    assert [run.output for run in runs] == ["1 7 3 None\n", "2 7 3 None\n"]
