"""Any name imported from here is the column of that name.

from tfruns_py.columns import eval_acc, flag_lr

ls_runs(eval_acc > 0.98, order=flag_lr)
"""

from tfruns_py.query import Column as _Column


def __getattr__(name: str) -> _Column:
    if name.startswith("_"):  # tools probe modules for `__path__`, `_repr_html_` and the like
        raise AttributeError(name)
    return _Column(name)
