"""A run's flags can always be passed back to `train`, and the script then gets the same values."""

import pytest

from tests.passing_back import PRINT_LOCALS, assert_passed_back, options, parameters
from tests.support import script

FIRE = [
    ("object = None", "--@=<text>", "--@=<int>", "--@=<float>", "--@='<int>'"),
    ("object = 'a'", "--@=<text>", "--@", "--no@"),
    ("object = (1, 2)", "--@=<int>,<int>", "--@=<int>"),
    ("object = [1]", "--@=[<int>,a]", "--@=[]"),
    ("object = {'a': 1}", "--@={a:0,b:{c:<int>}}", "--@={}", "--@=None"),
    ("object = Mode.fast",),
]
JSONARGPARSE = [
    ("str = 'a'", "--@=<text>"),
    ("Optional[str] = None", "--@=<text>"),
    ("Optional[int] = 3", "--@=<int>", "--@=null"),
    ("float = 1.5", "--@=<float>", "--@=.inf"),
    ("bool = True", "--@=false"),
    ("Union[int, str] = 'auto'", "--@=<int>", "--@=a"),
    ("Union[int, List[int]] = [1]", "--@=<int>", "--@=[<int>]"),
    ("Optional[Mode] = None", "--@=slow"),
    ("List[str] = ['a']", '--@=["007","None"]', "--@=[]"),
    ("Tuple[int, float] = (1, 2.5)", "--@=[<int>,0.5]"),
    ("Dict[str, int] = {'a': 1}", '--@={"a":0,"b":<int>}', "--@={}"),
    ("Optional[dict] = None", '--@={"b":{"c":"007"}}'),
]
HUGGING_FACE = [
    ("Optional[str] = None", "--@=<text>"),
    ("Optional[int] = 3", "--@=<int>"),
    ("float = 0", "--@=<float>"),
    ("bool = True", "--no_@", "--@=false"),
    ("Optional[bool] = None", "--@=yes", "--@=no"),
    ("Size = 's'", "--@=l"),
    ("Literal['a', 1] = 'a'", "--@=1"),
    ("Optional[List[int]] = None", "--@ <int> <int>"),
]
OVERRIDES = [
    ("a", "@='<int>'", "@=<int>", "@=null", "@=[1,a]"),
    ("null", "@='null'", "@=<float>", "@=true", "@='a,b'"),
    ("1", "@=auto", "@=<float>", "@=false", "@=[]"),
    ("0.5", "@=<float>", "@=off"),
    ("true", "@=<int>", "@=a"),
    ("[1, 2]", "@=[a,0.5]", "@=[[1],[2]]", "@=<int>", "@=[{a:1}]"),
    ("{@: 1}", "@.@=<float>", "@.@=[1]"),
    ("${base}", "@=<int>"),
]
PRINT_CONFIG = (
    "[print(*map(repr, item)) for item in OmegaConf.to_container(c, resolve=True).items()]"
)


def test_fire():
    declared, words = options(FIRE, seed=6)
    source = f"import fire\ndef main({parameters(declared)}): {PRINT_LOCALS}\nfire.Fire(main)"
    assert_passed_back(source, words)


def test_jsonargparse():
    declared, words = options(JSONARGPARSE, seed=7)
    source = f"import jsonargparse\ndef main({parameters(declared)}): {PRINT_LOCALS}\n"
    assert_passed_back(f"{source}jsonargparse.CLI(main)", words)


def test_hf_argument_parser(monkeypatch):
    declared, words = options(HUGGING_FACE, seed=8)
    source = f"""
import dataclasses, sys
sys.modules["torch"] = sys.modules["tensorflow"] = None  # which take seconds to import
from transformers import HfArgumentParser
@dataclasses.dataclass
class Settings: {"; ".join(f"{name}: {text}" for name, text in declared.items())}
(settings,) = HfArgumentParser(Settings).parse_args_into_dataclasses()
[print(name, repr(value)) for name, value in vars(settings).items()]
"""
    monkeypatch.setenv("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    assert_passed_back(source, words)


@pytest.mark.parametrize(
    "start",
    [
        "import hydra; hydra.main(version_base=None, config_path='.', config_name='c')(main)()",
        "main(OmegaConf.merge(OmegaConf.load('c.yaml'), OmegaConf.from_cli()))",
    ],
    ids=["hydra", "omegaconf"],
)
def test_overrides(start):
    declared, words = options(OVERRIDES, seed=9)
    script("base: 1\n" + "".join(f"{n}: {text}\n" for n, text in declared.items()), "c.yaml")
    words += ["+added.key=1"] if "hydra" in start else ["added.key=1"]
    source = f"from omegaconf import OmegaConf\ndef main(c): {PRINT_CONFIG}\n{start}"
    assert_passed_back(source, words)
