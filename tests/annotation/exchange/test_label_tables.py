import csv
import shutil

import pytest

from napari_flock import Annotator, FlockError


@pytest.fixture
def table(tmp_path):
    def write(*rows):
        with (tmp_path / "in.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(row.split(",") if isinstance(row, str) else row for row in rows)
        return tmp_path / "in.csv"

    return write


def yeses(annotator):
    return sorted((path[4:-4], label) for path, label in annotator.table()[["path", "label"]].to_numpy())


@pytest.mark.parametrize(
    "rows",
    [
        ["file,diagnosis,fold", "red/0.png,tumour,0", "red/1.png,normal,1"],
        ["file,diagnosis,checked", "red/0.png,tumour,yes", "red/1.png,normal,no"],
        ["file,diagnosis,split", "red/0.png,tumour,train", "red/1.png,normal,test"],
    ],
)
def test_unclear_columns_are_chosen_and_the_report_names_them(annotator, table, rows):
    with pytest.raises(FlockError, match="Choose the label column among “diagnosis”"):
        annotator.import_csv(table(*rows))
    report = annotator.import_csv(table(*rows), label_columns="Diagnosis")
    assert yeses(annotator) == [("0", "tumour"), ("1", "normal")]
    assert report.columns == {"file": "the path", "diagnosis": "the label"}
    assert report.unused_columns == rows[0].split(",")[2:]


def test_any_table_can_be_read_by_choosing(annotator, table):
    path = table("thumb,src,top1,confidence,blurred", "blue/0.png,red/0.png,cat,0.75,1", "blue/1.png,red/1.png,dog,1,0")
    chosen = {"path_column": "src", "label_columns": ["top1", "blurred"]}
    with pytest.raises(FlockError, match="which rows are predictions"):
        annotator.import_csv(path, **chosen)
    with pytest.raises(FlockError, match="no column “absent”"):
        annotator.import_csv(path, path_column="absent")
    report = annotator.import_csv(path, **chosen, given_by="model")
    assert (report.marks, report.predictions, report.unused_columns) == (0, 4, ["thumb"])
    assert yeses(annotator) == [("0", "blurred"), ("0", "cat"), ("1", "dog")]


@pytest.mark.parametrize(
    "cell",
    [
        '{"choices": ["big cell", "round"]}',
        '["big cell","round"]',
        '[{"choices": ["big cell", "round"]}]',
        '{"big cell": true, "round": true, "flat": false}',
        "['big cell', 'round']",
        "['big cell' 'round']",
        "('big cell', 'round')",
        'c("big cell", "round")',
        "{big cell,round}",
        "big cell; round",
        "big cell|round",
        "big cell, round",
        "big cell\nround",
    ],
)
def test_several_labels_in_a_cell(annotator, table, cell):
    rows = ("red/0.png", cell), "red/1.png,round", "red/2.png,big cell", "red/3.png,[]"
    assert annotator.import_csv(table("path,label", *rows)).skipped.empty
    assert yeses(annotator) == [("0", "big cell"), ("0", "round"), ("1", "round"), ("2", "big cell")]


@pytest.mark.parametrize(
    ("cells", "separator", "n_labels"),
    [
        (["a, b", "c"], ",", 3),
        (["a b", "a", "b"], " ", 2),
        (["a b", "a c", "b c", "a b c"], " ", 3),
        (["a/b", "a", "b"], "/", 2),
    ],
)
def test_a_doubtful_separator_is_asked_for(annotator, table, cells, separator, n_labels):
    path = table("path,label", *((f"red/{number}.png", cell) for number, cell in enumerate(cells)))
    with pytest.raises(FlockError, match="one label, or several"):
        annotator.import_csv(path)
    assert len(annotator.import_csv(path, separator=separator).new_labels) == n_labels
    annotator.undo()
    assert annotator.import_csv(path, separator="").new_labels == cells


def test_boxes_are_reported_and_our_own_odd_names_come_back(annotator, table, folder, tmp_path):
    report = annotator.import_csv(table("path,label", ("red/0.png", '[{"x": 1, "labels": ["a"]}]')))
    assert (annotator.labels, report.skipped["row"].tolist()) == ([], [2])
    for label in ("a; b", "[c]", "d, e"):
        annotator.mark(label, yes=["red/0.png"])
    annotator.export_csv(tmp_path / "out.csv")
    with Annotator(folder, tmp_path / "fresh") as fresh:
        assert fresh.import_csv(tmp_path / "out.csv").new_labels == annotator.labels


@pytest.mark.parametrize(
    "key",
    [
        "red/%C3%A9%20a+b.png",
        "e%CC%81%20a%2Bb.png",
        "file:///C:/Users/me/images/red/%C3%A9%20a+b.png",
        "/data/local-files/?d=images%2Fred%2F%C3%A9%20a+b.png",
        "https://example.org/images/red/%C3%A9%20a%2Bb.png?token=1",
    ],
)
def test_percent_encoded_paths(annotator, table, folder, write, key):
    write(folder / "red" / "é a+b.png", 900)
    assert annotator.import_csv(table("path,label", f"{key},x")).marks == 1
    assert yeses(annotator) == [("é a+b", "x")]


def test_a_name_that_holds_a_percent_sign_is_taken_at_its_word(annotator, table, folder, write):
    write(folder / "red" / "a%20b.png", 900)
    write(folder / "red" / "a b.png", 901)
    annotator.import_csv(table("path,label", "A%20b.png,x", "images/red/a%20b.png,y"))
    assert yeses(annotator) == [("a%20b", "x"), ("a%20b", "y")]


@pytest.mark.parametrize("root", ["plate2", "D:\\screen\\plate2\\images", "/mnt/plate2/images", "../../other/images"])
def test_a_path_into_another_plate_matches_only_as_the_given_root(tmp_path, table, write, root):
    write(tmp_path / "plate1/images/a.png", 0)
    write(tmp_path / "screen/other/images/a.png", 1)
    root = str(tmp_path / "screen/other/images") if root.startswith("..") else root
    path = table("path,label", f"{root}/a.png,x")
    with Annotator(tmp_path / "plate1/images") as annotator:
        assert "another folder" in annotator.import_csv(path).skipped["reason"][0]
        assert annotator.import_csv(path, root=root).marks == 1


def test_a_path_into_a_copy_of_the_folder_matches(annotator, table, folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "backup")
    assert annotator.import_csv(table("path,label", f"{copy}/red/0.png,x")).marks == 1


def test_a_column_of_plates_tells_namesakes_apart(annotator, table, folder):
    path = table("plate,file,label", "red,0.png,a", "blue,0.png,b")
    with Annotator(folder / "red") as red:
        assert (len(red.import_csv(path).skipped), red.labels) == (1, ["a"])
    assert annotator.import_csv(path).marks == 2


def test_features_of_another_plate_are_refused_but_a_renamed_folder_keeps_its_table(folder, table):
    with Annotator(folder, features=table("path,area", "plate2/red/0.png,1", "plate2/red/1.png,2")) as annotator:
        with pytest.raises(FlockError, match="No row"):
            annotator.index()
        table("path,area", "images/red/0.png,1", "images/red/1.png,2", "images\\red\\1.png,4")
        annotator.index()
    with Annotator(folder.rename(folder.with_name("renamed"))) as annotator:
        annotator.index()
        assert annotator.parts.index.source.vectors(annotator.numbers(["red/0.png", "red/1.png"]))[:].tolist() == [
            [1],
            [3],
        ]


def test_answers_as_people_type_them_join_the_label_that_is_there(annotator, table):
    annotator.add_label("Café")
    rows = "red/0.png,Yes.", "red/1.png,predicted\N{NO-BREAK SPACE}yes", "red/2.png,\uff59es"
    assert annotator.import_csv(table("path,CAFÉ", *rows)).skipped.empty
    assert annotator.import_csv(table("red/3.png,café,", "red/4.png,café,")).marks == 2
    assert yeses(annotator) == [(str(number), "Café") for number in range(5)]
