"""A full or failing disk is one warning, however many of a run's processes meet it."""

from tfruns_py.notices import notice
from tfruns_py.record.paths import RunPaths


def write_failed(paths: RunPaths, what: str, error: OSError) -> None:
    try:
        paths.write_failed.touch(exist_ok=False)
    except FileExistsError:
        return
    except OSError:
        pass
    notice(f"Could not record {what}, and may miss more: {error}")
