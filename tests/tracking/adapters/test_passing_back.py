"""A run's flags can always be passed back to `train`, and the script then gets the same values."""

from tests.passing_back import PRINT_LOCALS, assert_passed_back, options, parameters

ARGPARSE = [
    ("", "--@=<text>"),
    ("type=str, default=False", "--@=<text>"),
    ("type=str, default=0", "--@=<text>"),
    ("default=3", "--@=<text>", "--@=<int>"),
    ("default=0.5", "--@=<float>"),
    ("default=True", "--@=<text>"),
    ("type=int, default=1e6", "--@=<int>"),
    ("type=int, default='3'", "--@=<int>"),
    ("type=float, default=0", "--@=<float>", "--@=inf", "--@=nan"),
    ("type=float, default=[1, 2]", "--@=<float>"),
    ("type=bool, default=False", "--@=<text>"),
    ("nargs='?', const=True, type=str", "--@", "--@=<text>"),
    ("nargs='?', const=True, default=False", "--@", "--@=<text>"),
    ("nargs='?', const=-1.5, type=int", "--@", "--@=<int>"),
    ("nargs='?', const=True, choices=['a', 'b']", "--@", "--@=a"),
    ("nargs='?', const=(1, 2), type=pathlib.Path", "--@", "--@=a/b"),
    ("nargs='*'", "--@", "--@ <text> <text>"),
    ("nargs='*', type=int, default=(1, 2)", "--@", "--@ <int>"),
    ("nargs='+', type=float, default=0.5", "--@ <float> <float>"),
    ("nargs='+', default='all'", "--@ <text>"),
    ("nargs=2, type=int, default=[]", "--@ <int> <int>"),
    ("action='store_true'", "--@"),
    ("action='store_false', default=None", "--@"),
    ("action='store_const', const=None, default='a'", "--@"),
    ("action='store_const', const=Mode.slow, default=Mode.fast", "--@"),
    ("action='store_const', const=True, default='auto'", "--@"),
    ("action='append', default=['a']", "--@=<text> --@=<text>"),
    ("action='append', nargs=2, type=int", "--@ <int> <int> --@ <int> <int>"),
    ("action='append', nargs='?', const=0", "--@ --@=<text>"),
    ("action='extend', nargs='+', type=float", "--@ <float> --@ <float> <float>"),
    ("action='append_const', const=Mode.slow", "--@ --@"),
    ("action='count'", "--@ --@"),
    ("action=argparse.BooleanOptionalAction", "--@", "--no-@"),
    ("choices=[1, 2], type=int, default=0", "--@=2"),
    ("choices=['none', 'a']", "--@=none"),
    ("type=Size, choices=list(Size)", "--@=l"),
    ("type=lambda s: Mode[s], default=Mode.fast", "--@=slow"),
    ("type=lambda s: Mode[s]", "--@=slow"),
    ("type=pathlib.Path", "--@=<text>"),
    ("type=json.loads", '--@={"a":{"b":[1]}}', "--@={}", "--@=[1]"),
    ("type=json.loads, default={'a': 1}", '--@={"a":0,"b":2}', "--@=null", "--@=true"),
    ("type=eval, default=[0]", "--@=[1]", "--@=[1,2]", "--@=2**3", "--@=True"),
    ("type=lambda s: s.split(':')", "--@=<text>:<text>"),
    ("type=lambda s: tuple(map(int, s.split('x'))), default=(1, 1)", "--@=<int>x<int>"),
    ("type=lambda s: s == 'yes'", "--@=yes", "--@=no"),
    ("type=lambda s: {'y': True, 'n': False}[s]", "--@=y", "--@=n"),
    ("type=lambda s: int(s) * 1024", "--@=<int>"),
    ("type=lambda s: 'runs/' + s", "--@=<text>"),
    ("type=str.lower", "--@=<text>"),
    ("default=argparse.SUPPRESS, type=int", "--@=<int>"),
    ("action=Pairs, nargs='+'", "--@ a=1 b=<int>"),
    ("action=Split", "--@=a:b"),
]
CLICK = [
    ("", "--@=<text>"),
    ("default='a'", "--@=<text>"),
    ("default=1", "--@=<int>"),
    ("type=float", "--@=<float>", "--@=inf"),
    ("type=bool", "--@=yes", "--@=0"),
    ("is_flag=True", "--@"),
    ("is_flag=True, default=True", "--@"),
    ("flag_value='upper'", "--@"),
    ("is_flag=False, flag_value='last'", "--@=<text>"),
    ("count=True", "--@ --@"),
    ("multiple=True", "--@=<text> --@=<text>"),
    ("multiple=True, default=['a']", "--@=<text>"),
    ("nargs=2, type=float", "--@ <float> <float>"),
    ("type=(str, int), multiple=True", "--@ <text> <int>"),
    ("type=click.Choice(['none', 'A'], case_sensitive=False)", "--@=none", "--@=a"),
    ("type=click.Path(path_type=pathlib.Path)", "--@=a/b"),
    ("type=click.DateTime()", "--@=2024-01-02"),
    ("type=json.loads", '--@={"a":{"b":[1]}}', "--@=[1]", "--@=true"),
    ("type=lambda s: int(s) * 1024", "--@=<int>"),
    ("callback=lambda c, p, v: v and [int(n) for n in v.split(':')]", "--@=<int>:<int>"),
    ("callback=lambda c, p, v: v and v * 2, type=int", "--@=<int>"),
]
TYPER = [
    ("str = 'a'", "--@=<text>"),
    ("Optional[str] = None", "--@=<text>"),
    ("Optional[int] = 3", "--@=<int>"),
    ("float = 1", "--@=<float>"),
    ("bool = True", "--@", "--no-@"),
    ("Optional[bool] = None", "--@", "--no-@"),
    ("Size = 's'", "--@=l"),
    ("Optional[pathlib.Path] = None", "--@=a/b"),
    ("List[str] = ['a']", "--@=<text> --@=<text>"),
    ("Optional[List[int]] = None", "--@=<int>"),
    ("Tuple[str, int] = ('a', 1)", "--@ <text> <int>"),
    ("int = typer.Option(0, count=True)", "--@ --@"),
]
ABSL = [
    ("string('@', None, '')", "--@=<text>"),
    ("string('@', 'a', '')", "--@=<text>"),
    ("integer('@', None, '')", "--@=<int>"),
    ("float('@', 1, '')", "--@=<float>", "--@=inf"),
    ("bool('@', None, '')", "--@", "--no@"),
    ("enum('@', 'a', ['a', 'None'], '')", "--@=None"),
    ("enum_class('@', Mode.fast, Mode, '')", "--@=slow"),
    ("list('@', [1, 2], '')", "--@=<text>,<text>", "--@="),
    ("spaceseplist('@', None, '')", "--@=<text>"),
    ("multi_string('@', [], '')", "--@=<text> --@=<text>"),
    ("multi_float('@', 0.5, '')", "--@=<float>"),
    ("multi_enum_class('@', None, Mode, '')", "--@=slow --@=fast"),
]
TYRO = [
    ("str = 'a'", "--@=<text>"),
    ("Optional[str] = None", "--@=<text>"),
    ("Optional[int] = 3", "--@=<int>", "--@=None"),
    ("float = 1.5", "--@=<float>", "--@=inf"),
    ("bool = True", "--@", "--no-@"),
    ("Optional[bool] = None", "--@=True", "--@=False"),
    ("Union[int, str] = 'auto'", "--@=<int>", "--@=<text>"),
    ("Literal['a', 1, None] = 'a'", "--@=1", "--@=None"),
    ("Mode = Mode.fast", "--@=slow"),
    ("Optional[pathlib.Path] = None", "--@=a/b"),
    ("Tuple[str, ...] = ('a',)", "--@ <text> <text>", "--@"),
    ("Optional[Tuple[int, float]] = None", "--@ <int> <float>"),
    ("Tuple[Tuple[int, int], ...] = ((1, 2),)", "--@ <int> <int> <int> <int>"),
    ("Dict[str, int] = {'a': 1}", "--@.a=<int>"),
    ("Optional[Dict[str, int]] = None", "--@ a <int> c <int>"),
]


def test_argparse():
    declared, words = options(ARGPARSE, seed=1)
    lines = [f"parser.add_argument('--{name}', {text})" for name, text in declared.items()]
    source = """
import argparse
class Pairs(argparse.Action):
    def __call__(self, parser, namespace, values, option=None):
        setattr(namespace, self.dest, dict(pair.split("=") for pair in values))
class Split(argparse.Action):
    def __call__(self, parser, namespace, value, option=None):
        setattr(namespace, self.dest, value.split(":"))
parser = argparse.ArgumentParser()
{}
parser.add_argument("--rest", nargs=argparse.REMAINDER)
[print(name, repr(value)) for name, value in sorted(vars(parser.parse_args()).items())]
"""
    assert_passed_back(source.format("\n".join(lines)), [*words, "--rest", "-a", "1"])


def test_click():
    declared, words = options(CLICK, seed=2)
    lines = [f"@click.option('--{name}', {text})" for name, text in declared.items()]
    body = "def main(**given): [print(n, repr(v)) for n, v in sorted(given.items())]"
    assert_passed_back(
        "\n".join(["import click", "@click.command()", *lines, body, "main()"]), words
    )


def test_typer():
    declared, words = options(TYPER, seed=3)
    source = f"import typer\ndef main({parameters(declared)}): {PRINT_LOCALS}\ntyper.run(main)"
    assert_passed_back(source, words)


def test_absl():
    declared, words = options(ABSL, seed=4)
    lines = [f"flags.DEFINE_{text}" for text in declared.values()]
    body = (
        f"app.run(lambda _: [print(n, repr(flags.FLAGS[n].value)) for n in {list(declared)}] and 0)"
    )
    assert_passed_back("\n".join(["from absl import app, flags", *lines, body]), words)


def test_tyro():
    declared, words = options(TYRO, seed=5)
    source = f"import tyro\ndef main({parameters(declared)}): {PRINT_LOCALS}\ntyro.cli(main)"
    assert_passed_back(source, words)
