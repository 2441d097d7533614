import shlex

from tests.support import script, tfruns
from tfruns_py import run_info


def test_a_script_that_held_runs_names_them_and_has_none_of_their_numbers():
    script("""
        import optuna

        def objective(trial):
            x = trial.suggest_float("x", 0, 1)
            print(f"epoch 1 loss {x:.3f}")
            return x

        optuna.create_study().optimize(objective, n_trials=3)
    """)
    last = tfruns("train", "train.py").stderr.splitlines()[-1]
    assert "and held 3 runs, which logged no curves (their printed numbers" in last
    listed = tfruns(*shlex.split(last.partition("To list them: tfruns ")[2]), "--format", "csv")
    assert (len(listed.stdout.splitlines()), listed.stderr) == (4, "")
    whole = run_info(last.split()[2])
    assert (whole.metrics, whole.evaluation) == ({}, {})
