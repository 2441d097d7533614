"""The docs' way from a sweep to a paper, as far as the PDF."""

import re
from pathlib import Path

import pandas as pd

from tests.manual import blocks, copy_example, follow, make_tutorial_runs
from tests.support import command
from tfruns_py import export_runs

PAGE = "docs/guides/paper.md"


def compiled(source):
    Path("paper.tex").write_text(source)
    result = command("pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex")
    assert (result.returncode, "Overfull" in result.stdout) == (0, False), result.stdout
    return command("pdftotext", "-layout", "paper.pdf", "-").stdout


def test_the_figure_and_the_table_in_the_manual_compile():
    copy_example()
    make_tutorial_runs()
    follow(PAGE)
    text = compiled(*blocks(PAGE, "latex"))
    assert all(words in text for words in ("lr=0.05", "mean ± std of", "val_loss"))
    assert re.search(r"lr +count +accuracy +[∆Δ] accuracy \[95% CI\]", text)
    assert re.search(r"0.6 +4 +0\.9\d+ ± 0\.0\d+ +\+0\.0\d+ \[", text)
    assert "Type 3" not in command("pdffonts", "curves.pdf").stdout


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
