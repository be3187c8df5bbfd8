import contextlib
import csv
import shutil

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_flock import Annotator, FlockError
from napari_flock.annotation.exchange.exporting import folder_names
from napari_flock.annotation.folder.patterns import guess_pattern, path_fields


@pytest.fixture
def imported(annotator, tmp_path):
    def run(text):
        (tmp_path / "in.csv").write_text(text, "utf-8")
        return annotator.import_csv(tmp_path / "in.csv")

    return run


def everything(annotator):
    return {label: (annotator.marks(label), annotator.predictions(label)) for label in annotator.labels}


@pytest.fixture
def labelled(annotator, folder, write, imported):
    for seed, name in enumerate(["=1+1.png", " é, a.png", "'-x.png"]):
        write(folder / name, 500 + seed)
    for label in ("=SUM(A1)", "Café", "café", "NA", "007"):
        annotator.mark(label, yes=["=1+1.png", " é, a.png", "red/0.png"], no=["'-x.png"])
    imported("path,label,answer,source,score\nred/1.png,NA,yes,model,0.9\nred/2.png,NA,no,model,0.125\n")
    return annotator


def test_the_default_export_lists_positives_safely_for_excel(labelled, tmp_path):
    assert labelled.export_csv(tmp_path / "out.csv") == 16
    assert (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbfpath,label,source,score,time,flag")
    rows = list(csv.reader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row)
    assert ["red/1.png", "NA", "model", "0.9"] in [row[:4] for row in rows]


@pytest.mark.parametrize("form", ["full", "wide"])
def test_exports_come_back_exactly(labelled, folder, tmp_path, form):
    labelled.export_csv(tmp_path / "out.csv", **{form: True})
    with Annotator(folder, project=tmp_path / "fresh") as fresh:
        assert fresh.import_csv(tmp_path / "out.csv").skipped.empty
        assert everything(fresh) == everything(labelled)
        fresh.export_csv(tmp_path / "again.csv", **{form: True})
        assert fresh.import_csv(tmp_path / "out.csv").unchanged == 22
        fresh.undo()
        assert fresh.labels == []
    assert (tmp_path / "again.csv").read_bytes() == (tmp_path / "out.csv").read_bytes()


def test_an_export_never_replaces_an_image_or_the_marks(labelled, folder):
    for target in ("red/0.png", ".napari-flock/marks.sqlite", "red"):
        with pytest.raises(FlockError, match="another name"):
            labelled.export_csv(folder / target)


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nred/0.png,cat\nred/1.png,cat\n",
        "red/0.png,cat\nred/1.png,cat",
        "My labels\n\nClass;File Name;note\ncat;RED\\0.PNG;x\n;;\n Cat ;./red/1.png;\n",
        "image\tanimal\n/mnt/other/images/red/0.png\tcat\n/mnt/other/images/red/1.png\tcat\n",
        "name,cat\nred/0,TRUE\nred/1,x\nred/2,\n",
    ],
)
def test_tables_as_people_save_them(annotator, imported, text):
    assert imported(text).skipped.empty
    assert everything(annotator) == {"cat": ({"red/0.png": True, "red/1.png": True}, {})}


def test_doubtful_rows_are_reported_and_change_nothing(annotator, imported):
    annotator.mark("cat", no=["red/0.png"])
    rows = ["red/0.png,yes", "gone.png,yes", "1.png,yes", "red/2.png,yes", "red/2.png,no", "red/3.png,?", "red/4.png,y"]
    report = imported("label,path,answer\n" + "".join(f"CAT,{row}\n" for row in rows))
    assert report.skipped["row"].tolist() == [2, 3, 4, 5, 6, 7]
    for reason, word in zip(
        report.skipped["reason"], ["marked no", "No image", "Several", "oppos", "oppos", "?"], strict=True
    ):
        assert word in reason
    assert everything(annotator) == {"cat": ({"red/0.png": False, "red/4.png": True}, {})}


def test_rows_about_another_plate_are_not_taken_for_this_one(annotator, imported):
    report = imported("path,label\n/d/images/red/0.png,a\n/d/other/red/1.png,a\n")
    assert (annotator.marks("a"), len(report.skipped)) == ({"red/0.png": True}, 1)


def test_an_import_respects_exclusive_labels(annotator, imported):
    annotator.mark("a", yes=["red/0.png"])
    annotator.add_label("b")
    annotator.set_exclusive(["a", "b"])
    assert len(imported("path,label\nred/0.png,b\nred/1.png,a\nred/1.png,b\n").skipped) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label,score\nred/0.png,a,0.9\n", "which rows are predictions"),
        ("path,label,correct\nred/0.png,a,no\n", "rename it to “answer”"),
        ("path,one,two\nred/0.png,a,b\n", "named “label”"),
        ("path,answer,source,time\nred/0.png,yes,model,2020\n", "named “label”"),
        ("x,y\n1,2\n", "named “path”"),
        ("path,label\n", "no rows"),
    ],
)
def test_ambiguous_tables_are_refused_by_cause(annotator, imported, text, message):
    with pytest.raises(FlockError, match=message):
        imported(text)
    assert annotator.labels == []


CELLS = ["path", "label", "answer", "source", "score", "time", "flag", "red/0.png", "0.png", "a", "yes", "0", "model"]
CELLS += ["", '"', "'=", "1e999", "9999-99", "0001-01-01", "changed", "\0", "\r", "é", " ", "\\", "'path"]


def test_fuzzed_tables_are_imported_or_refused(imported):
    cells = st.lists(st.sampled_from(CELLS), max_size=5)
    headers = st.lists(st.sampled_from(CELLS[1:7]), unique=True, max_size=4).map(lambda names: ["path", *names])

    @settings(max_examples=120)
    @given(headers | cells, st.lists(cells.map(lambda row: ["red/0.png", *row]) | cells), st.sampled_from(",;\t"))
    def check(header, rows, separator):
        with contextlib.suppress(FlockError):
            report = imported("\n".join(separator.join(row[: len(header)]) for row in [header, *rows]))
            assert min(report.marks, report.predictions, report.unchanged) >= 0

    check()


def test_class_folders_out_and_in(labelled, folder, tmp_path):
    with pytest.raises(FlockError, match="outside"):
        labelled.export_folders(folder / "copies")
    assert labelled.export_folders(tmp_path / "out", labels=["NA"]) == 4
    assert (tmp_path / "out/NA (predicted)/red/1.png").read_bytes() == (folder / "red/1.png").read_bytes()
    with pytest.raises(FlockError, match="not empty"):
        labelled.export_folders(tmp_path / "out")
    shutil.rmtree(folder / ".napari-flock" / "cache-1", ignore_errors=True)
    with Annotator(folder, project=tmp_path / "fresh") as fresh:
        fresh.import_subfolders(tmp_path / "out")
        assert (len(fresh.marks("NA")), fresh.predictions("NA")) == (3, {"red/1.png": True})
        report = fresh.import_subfolders()
        assert (report.marks, len(report.skipped), fresh.labels) == (16, 3, ["NA", "blue", "red"])


def test_class_folders_have_safe_and_distinct_names():
    names = folder_names(["a/b", "a_b", "A_B", "..", "CON", "x (predicted)"])
    assert list(names.values()) == ["a_b", "a_b 2", "A_B 3", "__", "_CON", "x (predicted)_"]


def test_a_rate_is_given_only_where_nothing_is_undecided(annotator, imported):
    annotator.mark("x", yes=["red/0.png", "blue/0.png"], no=[f"red/{n}.png" for n in range(1, 6)])
    imported("path,x\nred/6.png,predicted yes\nred/7.png,predicted no\n")
    blue, red = annotator.counts().to_dict("records")
    assert pd.isna(blue["rate"])
    assert (blue["total"], blue["marked"], blue["undecided"]) == (8, 1, 7)
    assert list(red.values()) == ["red", "x", 8, 6, 1, 2, 1, 0, 0, 0.25]
    assert len(annotator.counts(by="{colour}/{label}")) == 16


@pytest.mark.parametrize(
    ("path", "pattern", "fields"),
    [
        ("run/p1/B07_s1_c3.tif", "{plate}/{well}_*", {"plate": "p1", "well": "B07"}),
        ("p1/B07/c.tif", "{plate}\\{well}/", {"plate": "p1", "well": "B07"}),
        ("x (1)_B07.TIF", "X (1)_{the well}.tif", {"the well": "B07"}),
        ("r02c03f1.tif", r"r(?P<row>\d+)c(?P<column>\d+)", {"row": "02", "column": "03"}),
        ("a/b/c.png", "subfolder", {"subfolder": "a/b"}),
        ("day1/p1/img_B07_s1.tif", None, {"folder1": "day1", "plate": "p1", "well": "B07"}),
        ("p1_x_B07.tif", None, {"plate": "p1", "well": "B07"}),
    ],
)
def test_patterns(path, pattern, fields):
    assert path_fields([path], pattern or guess_pattern(path)).iloc[0].to_dict() == fields


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*"{}*/\\_.()a+\0\ud800é", "{a}", "{b}", "(?P<n>", "(a+)+$", ".*)"])).map("".join))
def test_fuzzed_patterns_give_fields_or_a_message(pattern):
    with contextlib.suppress(FlockError):
        assert len(path_fields(["a" * 200 + "!", "a/a_b.png"], pattern)) == 2


def test_spellings_of_a_label_become_its_usual_one(annotator, imported):
    rows = [f"red/{n}.png,{label}" for n, label in enumerate(["FOREST", "Forest", "Forest.", "\uff26orest", "Forest"])]
    assert imported("\n".join(["path,label", *rows])).new_labels == ["Forest"]


def test_an_unreadable_file_does_not_withhold_a_rate_from_a_later_export(annotator, folder):
    (folder / "red" / "bad.png").write_text("no picture")
    annotator.index()
    annotator.mark("x", yes=[f"red/{number}.png" for number in range(8)])
    with Annotator(folder) as later:
        assert later.counts().iloc[1][["total", "unreadable", "rate"]].tolist() == [8, 1, 1]
