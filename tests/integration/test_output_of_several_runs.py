import shlex

from tests.support import script, tfruns
from tfruns_py import ls_runs, run_info, train


def test_trials_in_threads_have_their_own_printed_numbers_and_the_script_names_them():
    script("""
        import optuna, threading
        together = threading.Barrier(3)

        def objective(trial):
            x = trial.suggest_int("x", 1, 10**6)
            for epoch in (1, 2):
                together.wait()
                print(f"epoch {epoch} loss {x}.5")
            return x

        optuna.create_study().optimize(objective, n_trials=3, n_jobs=3)
    """)
    last = tfruns("train", "train.py").stderr.splitlines()[-1]
    listed = tfruns(*shlex.split(last.partition("To list them: tfruns ")[2]), "--format", "csv")
    assert (len(listed.stdout.splitlines()), listed.stderr) == (4, "")
    whole = run_info(last.split()[2])
    assert (whole.metrics, whole.evaluation) == ({}, {})
    trials = ls_runs(f"sweep == '{whole.id}'")
    assert list(trials.metric_loss - trials.flag_x) == [0.5] * 3


def test_each_hydra_job_has_the_result_that_it_prints_or_logs_as_text():
    source = """
        import hydra, logging
        @hydra.main(version_base=None)
        def main(config):
            say = print if config.acc < 0.5 else logging.getLogger(__name__).info
            say(f"Test accuracy: {config.acc}")
        main()
    """
    whole = train(script(source), args=["--multirun", "+acc=0.25,0.75"])
    jobs = ls_runs(f"sweep == '{whole.id}'")
    assert (list(jobs.flag_acc), list(jobs.eval_accuracy)) == ([0.75, 0.25], [0.75, 0.25])
    assert (whole.evaluation, run_info(jobs.id[1]).output) == ({}, "Test accuracy: 0.25\n")


def test_a_program_that_a_trial_starts_is_a_stage_of_that_trial():
    script("import sys; print(f'Test accuracy: {sys.argv[1]}')", "fit.py")
    source = """
        import optuna, subprocess, sys
        def objective(trial):
            subprocess.run([sys.executable, "fit.py", f"0.{trial.number + 1}"])
            return trial.number
        optuna.create_study().optimize(objective, 2)
    """
    trials = ls_runs(f"sweep == '{train(script(source)).id}'")
    assert (list(trials.eval_value), list(trials.eval_accuracy)) == ([1, 0], [0.2, 0.1])
