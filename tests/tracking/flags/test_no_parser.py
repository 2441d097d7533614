import pytest

from tests.support import script, tfruns
from tfruns_py import TfrunsWarning, latest_run, train

SCRIPT = """
    import os
    EPOCHS = 10
    lr: float = 1e-3
    HEIGHT, WIDTH = 8, 8
    DROPOUT = 0
    LAYERS = [
        64,
        32,
    ]
    OPTIONS = {"augment": True, "name": "a"}
    API_KEY = "hush"
    STEPS = EPOCHS * 2
    best = 0
    losses = []
    _private = 1
    for epoch in range(2):
        best = epoch
    print(STEPS, lr, WIDTH, DROPOUT, LAYERS, OPTIONS, API_KEY, __name__, os.path.basename(__file__))
"""
FLAGS = {"EPOCHS": 10, "lr": 0.001, "HEIGHT": 8, "WIDTH": 8, "DROPOUT": 0, "LAYERS": [64, 32]}
FLAGS |= {"OPTIONS.augment": True, "OPTIONS.name": "a", "API_KEY": "***"}


def test_literal_constants_are_the_flags_but_not_a_scripts_state():
    assert train(script(SCRIPT)).flags == FLAGS


def test_an_override_is_seen_by_the_very_next_line():
    given = {"epochs": 3, "lr": 1, "WIDTH": 4, "dropout": 0.5, "layers": "1,2", "api_key": "k"}
    run = train(script(SCRIPT), {**given, "OPTIONS": {"augment": False}})
    assert run.output == "6 1.0 4 0.5 [1, 2] {'augment': False, 'name': 'a'} k __main__ train.py\n"
    changed = {"EPOCHS": 3, "lr": 1, "WIDTH": 4, "DROPOUT": 0.5, "LAYERS": [1, 2]}
    assert run.flags == FLAGS | changed | {"OPTIONS.augment": False}


def test_options_after_the_script_set_constants_unless_it_reads_them_itself():
    assert tfruns("train", script(SCRIPT), "--epochs", "4").stdout.startswith("8 ")
    assert latest_run().flags["EPOCHS"] == 4
    assert (
        tfruns("train", script("import sys\nN = 1\nprint(N, sys.argv[2])"), "--n", "4").stdout
        == "1 4\n"
    )


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_see_the_override(method):
    source = f"""
        import multiprocessing, sys
        SIZE = 1
        def size(_):
            return SIZE, sys.gettrace()
        if __name__ == "__main__":
            with multiprocessing.get_context("{method}").Pool(1) as pool:
                print(*pool.map(size, [0]), size(0))
    """
    run = train(script(source), {"SIZE": 5})
    assert (run.output, run.flags) == ("(5, None) (5, None)\n", {"SIZE": 5})


@pytest.mark.parametrize(
    ("given", "message"),
    [({"dropuot": 0.2}, "Unknown flag 'dropuot'"), ({"epochs": "many"}, "Flag 'EPOCHS' needs")],
)
def test_a_bad_flag_stops_the_script_before_its_first_line(given, message):
    run = train(script("    print('began')" + SCRIPT), given, check=False)
    assert run.status == "failed"
    assert run.output.startswith(f"tfruns: {message}")
    assert run.output.count("\n") == 1


def test_where_a_module_may_yet_take_a_flag_it_is_a_warning_and_never_shown_as_used():
    script("", "helper.py")
    with pytest.warns(TfrunsWarning, match="never read the flags 'dropuot'"):
        run = train(script("import helper\nDROPOUT = 0.1"), {"dropuot": 0.2})
    assert run.flags == {"DROPOUT": 0.1}
    assert "Flags that the script never read\n  dropuot" in tfruns("show").stdout


def test_an_override_that_the_script_never_reached_is_not_shown():
    assert train(script("A = 1\nraise SystemExit(3)\nB = 1"), {"B": 2}, check=False).flags == {
        "A": 1
    }


def test_options_are_left_to_a_parser_in_a_module_of_the_project():
    script("from parts.options import given", "helper.py")
    parsing = "p = argparse.ArgumentParser(); p.add_argument('--n'); given = p.parse_args()"
    script(f"import argparse; {parsing}", "parts/options.py")
    result = tfruns("train", script("import helper\nN = 1\nprint(N, helper.given.n)"), "--n", "x")
    assert result.stdout == "1 x\n"


@pytest.mark.parametrize(
    ("source", "hint"), [("DROPOUT = 0", "Did you mean 'DROPOUT'?"), ("print()", "There are none.")]
)
def test_an_option_that_nothing_reads_is_named(source, hint):
    result = tfruns("train", script(source), "--dropuot", "0.5")
    assert result.returncode == 0
    assert f"--dropuot names none of the script's constants. {hint}" in result.stderr


def test_a_list_or_dict_that_the_script_changes_is_no_flag():
    source = """
        A, B, C, D = {"x": 1}, {"x": {"y": 1}}, [1], [1]
        A.update(x=2)
        def change():
            B["x"]["y"] = 2
            C.append(D[0])
    """
    assert train(script(source)).flags == {"D": [1]}


def test_arithmetic_on_numbers_is_a_constant():
    source = """
        STEPS = 5 * 8
        SCALE = -1 / 2**2
        LINE = "-" * 40
        SHIFTED = 1 << 3
        LOWEST = -2**31
        LONG = 10**5000
        if STEPS < 0:
            ENDLESS = 10**10**8
        print(STEPS, SCALE)
    """
    assert train(script(source)).flags == {"STEPS": 40, "SCALE": -0.25, "LOWEST": -(2**31)}
    assert train("train.py", {"steps": 4}).output == "4 -0.25\n"


def test_a_quiet_run_still_says_that_a_flag_was_overwritten():
    script("LR = 0.1\nexec('LR = 0.5')")
    said = tfruns("train", "--quiet", "--flag", "LR=0.2", "train.py").stderr
    assert "'LR' was set to 0.2, but training uses 0.5. The script overwrites it" in said
