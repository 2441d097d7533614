"""The docs' way from a sweep to a paper, as far as the PDF."""

import re
import shlex
import shutil
from pathlib import Path

import pandas as pd

from tests.support import ROOT, command, tfruns
from tfruns_py import export_runs

PAGE = (ROOT / "docs" / "paper.md").read_text()


def compiled(source):
    Path("paper.tex").write_text(source)
    result = command("pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex")
    assert (result.returncode, "Overfull" in result.stdout) == (0, False), result.stdout
    return command("pdftotext", "-layout", "paper.pdf", "-").stdout


def test_three_commands_give_a_figure_and_a_table_that_compile():
    shutil.copytree(ROOT / "examples", "examples")
    commands = re.findall(r"(?m)^\$ tfruns (.*)", PAGE.replace("\\\n", ""))
    for words in map(shlex.split, commands[:3]):
        result = tfruns(*words)
        assert result.returncode == 0, result.stderr
    text = compiled(re.search(r"(?s)```latex\n(.*?)```", PAGE)[1])
    assert all(words in text for words in ("hidden=16", "mean ± std of 4 runs", "val_loss"))
    assert re.search(r"hidden +count +eval acc +[∆Δ] eval acc \[95% CI\]", text)
    assert re.search(r"128 +4 +0\.9\d+ ± 0\.0\d+ +\+0\.0\d+ \[", text)
    assert "Type 3" not in command("pdffonts", "curves.pdf").stdout
    assert re.search(r"hidden=128 .* \(95%: .*\), better", tfruns(*shlex.split(commands[3])).stdout)


def test_a_table_of_any_text_compiles():
    texts = ["50% & $x_1^2$ #{a}", r"\input{b} ~ <c> |", "[d] *e", "λ=-1 Ω é …", "a-1"]
    export_runs(
        pd.DataFrame({"flag_β_1": texts, "eval_loss": [-0.5, 1e-9, None, 1e30, 2]}), "a.tex"
    )
    text = compiled(
        r"\documentclass{article}\usepackage{booktabs}"
        r"\begin{document}\noindent\input{a}\end{document}"
    )
    assert all(words in text for words in ("50% & $x", "input{b}", "[d] *e", "λ=", "β"))
