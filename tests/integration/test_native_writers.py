"""OpenCV and Polars write their files in native code."""

from pathlib import Path

from tests.support import script
from tfruns_py import run_info, train, tune

NAMES = ["a.png", "b.png", "a.csv", "a.ipc", "a.json", "a.ndjson", "a.parquet", "b.parquet"]


def test_their_files_are_kept_and_a_sweep_leaves_the_projects_alone():
    source = """
        import pickle, cv2, numpy, polars
        SIZE = 2
        image, frame = numpy.zeros((SIZE, SIZE), "uint8"), polars.DataFrame({"a": [SIZE]})
        pickle.loads(pickle.dumps(cv2.imwrite))("a.png", image)  # as for a pool of workers
        cv2.imwrite(img=image, filename="b.png")
        for kind in ("csv", "ipc", "json", "ndjson", "parquet"):
            getattr(frame, f"write_{kind}")(f"a.{kind}")
        frame.lazy().sink_parquet("b.parquet")
    """
    run = train(script(source))
    first = {name: Path(name).read_bytes() for name in NAMES}
    assert {name: file.read_bytes() for name, file in run.provenance.files.items()} == first
    [swept] = map(run_info, tune("train.py", {"SIZE": [3]}, isolate=True).id)
    assert (run.output, swept.output, set(swept.provenance.files)) == ("", "", set(NAMES))
    assert {name: Path(name).read_bytes() for name in NAMES} == first
