import pytest
from hypothesis import example, given, strategies as st

from tests.support import make_run, tfruns
from tfruns_py import export_runs, ls_runs
from tfruns_py.rundir import cell
from tfruns_py.text import differences, told_apart

LONG = "/data/projects/vision/imagenet/preprocessed"
PIECES = st.sampled_from([LONG, "a" * 30, "1", "True", "None", "-", ", ", ",", "\n", " ", "…", '"'])
SCALARS = st.one_of(
    st.lists(PIECES, max_size=4).map("".join),
    st.sampled_from([0, 1, 1.0, True, None, 0.3, 0.1 + 0.2, 1e-7, 10**30, 10**30 + 1]),
)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3), max_leaves=6)


def groups(items):
    return [items.index(item) for item in items]


@given(st.lists(VALUES, min_size=2, max_size=8))
@example([f"{a}{LONG}{b}{LONG}" for a in "xy" for b in "12"])
def test_texts_and_legends_are_alike_only_where_the_values_are(values):
    expected, texts = groups([cell(value) for value in values]), told_apart(values, 24)
    assert groups(texts) == expected
    assert groups(differences([{"a": value} for value in values])) == expected
    assert max(map(len, texts)) <= 24


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        (["adam", "sgd", None, 0.1], ["adam", "sgd", "", "0.1"]),
        ([[64], 64], ["[64]", "64"]),
        (["1", 1], ['"1"', "1"]),
        ([0.1234561, 0.1234562], ["0.1234561", "0.1234562"]),
        ([f"{LONG}/v1", f"{LONG}/v2"], ["…/preprocessed/v1", "…/preprocessed/v2"]),
        ([f"/x/old{LONG}", f"/x/new{LONG}"], ["…old/data/projec…", "…new/data/projec…"]),
    ],
)
def test_what_differs_is_what_shows(values, texts):
    assert told_apart(values, 17) == texts


def test_a_legend_has_the_flag_that_tells_two_runs_apart_however_late_it_comes():
    rows = [dict.fromkeys("abcdefgh", a) | {"z": z} for a, z in [(0, 0), (1, 0), (1, 1)]]
    assert differences(rows)[1:] == [f"a=1 b=1 c=1 d=1 e=1 z={z} …" for z in (0, 1)]


def test_listings_and_exports_keep_values_apart():
    make_run({"data": f"{LONG}/v1", "units": [64], "k": "1"})
    make_run({"data": f"{LONG}/v2", "units": 64, "k": 1})
    for text in (tfruns("ls").stdout, export_runs(ls_runs(), "a.html").read_text()):
        assert all(part in text.replace("&quot;", '"') for part in ("/v1", "/v2", "[64]", '"1"'))


def test_a_text_is_left_out_of_a_label_only_if_it_just_quotes_other_flags():
    rows = [{"model.lr": lr, "opt": f"Adam(lr={lr}, decay=0)"} for lr in (0.1, 0.2)]
    assert differences(rows) == ["model.lr=0.1", "model.lr=0.2"]
    rows[1]["opt"] = "Adam(lr=0.2, decay=1)"
    assert all("opt=" in label for label in differences(rows))
