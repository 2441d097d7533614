"""Track training runs, query them, and open TensorBoard on the ones that match."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Each name loads on first use, so that a training script never pays for pandas or SQLAlchemy.
_EXPORTS = {
    "board.board": "Board tensorboard",
    "errors": "BoardError ColumnError ExportError FlagError QueryError RunFailed SlurmError "
    "StoreError TfrunsError TfrunsWarning",
    "index.refresh": "reindex",
    "launch.block": "start_run",
    "launch.control": "stop_runs wait_runs",
    "sweep.ranges": "float_range int_range log_range",
    "sweep.tune": "tune",
    "sweep.evaluating": "evaluate_runs",
    "launch.train": "rerun resume_run train",
    "manage.archive": "clean_runs purge_runs restore_runs",
    "manage.copy": "copy_run copy_run_files",
    "manage.importers.importing": "import_runs",
    "manage.space": "delete_run_files",
    "manage.tag": "tag_runs",
    "query.selection": "history latest_run run_info",
    "query.expressions": "col",
    "query.run": "Run",
    "tracking.flags.declared": "Flags flag flags",
    "tracking.log": "is_run_active log_eval log_metrics log_properties run_dir",
    "tracking.media": "log_image log_table",
    "report.plots": "plot_runs",
    "report.pages": "Report compare_runs view_run",
    "rundir.files": "Provenance",
    "rundir.lineage": "Input",
    "tables.stale": "stale_runs",
    "tables.results": "set_better",
    "tables.frame": "ls_runs",
    "tables.export": "export_runs",
    "tables.importance": "flag_importance",
    "tables.means": "summarize_runs",
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names.split()}
#: The names that R's tfruns has, and what to use here.
_FROM_R = {
    "training_run": "train",
    "tuning_run": "tune",
    **dict.fromkeys(("flag_numeric", "flag_integer", "flag_string", "flag_boolean"), "flag"),
    **dict.fromkeys(("view_run_metrics", "update_run_metrics"), "plot_runs or tensorboard"),
    "save_run_view": "view_run(to=...)",
    "save_run_comparison": "compare_runs(to=...)",
    "write_run_metadata": "log_metrics, log_eval or log_properties",
    **dict.fromkeys(("write_run_data", "unique_run_dir"), "run_dir"),
}

if TYPE_CHECKING:
    from tfruns_py.board.board import Board as Board, tensorboard as tensorboard
    from tfruns_py.errors import (
        BoardError as BoardError,
        ColumnError as ColumnError,
        ExportError as ExportError,
        FlagError as FlagError,
        QueryError as QueryError,
        RunFailed as RunFailed,
        SlurmError as SlurmError,
        StoreError as StoreError,
        TfrunsError as TfrunsError,
        TfrunsWarning as TfrunsWarning,
    )
    from tfruns_py.index.refresh import reindex as reindex
    from tfruns_py.launch.block import start_run as start_run
    from tfruns_py.launch.control import stop_runs as stop_runs, wait_runs as wait_runs
    from tfruns_py.launch.train import rerun as rerun, resume_run as resume_run, train as train
    from tfruns_py.manage.archive import (
        clean_runs as clean_runs,
        purge_runs as purge_runs,
        restore_runs as restore_runs,
    )
    from tfruns_py.manage.copy import copy_run as copy_run, copy_run_files as copy_run_files
    from tfruns_py.manage.importers.importing import import_runs as import_runs
    from tfruns_py.manage.space import delete_run_files as delete_run_files
    from tfruns_py.manage.tag import tag_runs as tag_runs
    from tfruns_py.query.expressions import col as col
    from tfruns_py.query.run import Run as Run
    from tfruns_py.query.selection import (
        history as history,
        latest_run as latest_run,
        run_info as run_info,
    )
    from tfruns_py.report.pages import (
        Report as Report,
        compare_runs as compare_runs,
        view_run as view_run,
    )
    from tfruns_py.report.plots import plot_runs as plot_runs
    from tfruns_py.rundir.files import Provenance as Provenance
    from tfruns_py.rundir.lineage import Input as Input
    from tfruns_py.sweep.evaluating import evaluate_runs as evaluate_runs
    from tfruns_py.sweep.ranges import (
        float_range as float_range,
        int_range as int_range,
        log_range as log_range,
    )
    from tfruns_py.sweep.tune import tune as tune
    from tfruns_py.tables.export import export_runs as export_runs
    from tfruns_py.tables.frame import ls_runs as ls_runs
    from tfruns_py.tables.importance import flag_importance as flag_importance
    from tfruns_py.tables.means import summarize_runs as summarize_runs
    from tfruns_py.tables.results import set_better as set_better
    from tfruns_py.tables.stale import stale_runs as stale_runs
    from tfruns_py.tracking.flags.declared import Flags as Flags, flag as flag, flags as flags
    from tfruns_py.tracking.log import (
        is_run_active as is_run_active,
        log_eval as log_eval,
        log_metrics as log_metrics,
        log_properties as log_properties,
        run_dir as run_dir,
    )
    from tfruns_py.tracking.media import log_image as log_image, log_table as log_table
else:
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name):
        if name == "columns":
            return import_module(f"{__name__}.columns")
        if name not in _MODULE_OF:
            message = f"module {__name__!r} has no attribute {name!r}"
            if name not in _FROM_R:
                raise AttributeError(message)
            # `from ... import` would put its own words in place of an AttributeError's.
            is_import = sys._getframe(1).f_globals.get("__name__", "").startswith("importlib.")
            hint = f"{message}, which is R's name. Use {_FROM_R[name]}."
            raise (ImportError if is_import else AttributeError)(hint)
        globals()[name] = getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
        return globals()[name]

    def __dir__():
        return __all__
