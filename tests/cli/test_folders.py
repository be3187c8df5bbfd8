import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from napari_flock.cli.main import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for number in range(8):
        noise = np.random.default_rng(number).integers(60, size=(12, 12), dtype=np.uint8)
        (tmp_path / "f" / f"p{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise + 190 * (number % 2)).save(f"f/p{number % 2}/{number}.png")

    def run(line, status=0):
        with pytest.raises(SystemExit) as exit_:
            main(line.split())
        output = capsys.readouterr()
        assert exit_.value.code == status, output.err
        return output.out + output.err

    return run


def test_from_a_table_of_labels_to_rates_in_another_folder(run, tmp_path):
    shutil.copytree("f", "g")
    (tmp_path / "f" / "[red]bad.png").touch()
    assert "[red]bad.png: The file is empty." in run("index f --features classic")
    (tmp_path / "in.csv").write_text("File;pale\n1.png;yes\n3.png;yes\n0.png;no\n2.png;no\n9.png;no\n")
    assert "Imported 4 marks" in run("import f in.csv --report left.csv")
    assert pd.read_csv("left.csv")["row"].tolist() == [6]
    assert "2 images are predicted" in run("predict f pale")
    run("export f -o labels.csv")
    assert pd.read_csv("labels.csv")["source"].tolist() == ["person", "person", "model", "model"]
    run("export f -o classes --copies")
    assert len(list((tmp_path / "classes").rglob("*.png"))) == 4
    run("save-label f pale -o pale.flocklabel")
    run("apply-label pale.flocklabel g")
    run("export g -o rates.csv --counts {plate}/*")
    assert pd.read_csv("rates.csv")["rate"].tolist() == [0, 1]


def test_bad_input_is_one_message(run, tmp_path):
    assert "has no labels yet" in run("export f -o labels.csv", 1)
    assert not (tmp_path / "f" / ".napari-flock").exists()
    assert "no folder" in run("index absent", 1)
    assert "Imported 8 marks" in run("import f f")
    run("export f -o labels.csv --wide")
    assert "exists already" in run("export f -o labels.csv", 1)
    assert "Choose one" in run("export f -o x.csv --wide --full", 1)
    assert "no label “cat”" in run("export f -o x.csv --label cat", 1)
    (tmp_path / "other.csv").write_text("path,label\nelsewhere.png,a\n")
    assert "Nothing in other.csv" in run("import f other.csv", 1)


def test_columns_are_chosen_and_named(run, tmp_path):
    (tmp_path / "t.csv").write_text("file,diagnosis,fold\n0.png,a b,0\n1.png,b,1\n")
    assert "--label-column" in run("import f t.csv", 1)
    assert "“diagnosis” as the label. Not used: “fold”" in run("import f t.csv --label-column diagnosis")
    (tmp_path / "t.csv").write_text("file,area,note\n0.png,1,x\n1.png,2,y\n")
    assert "note: It holds text." in run("index f --features t.csv")


def test_a_subfolder_is_told_where_its_marks_are(run, tmp_path):
    run("import f f")
    assert str(tmp_path / "f" / ".napari-flock") in run("export f/p0 -o out.csv", 1)
    assert not (tmp_path / "f" / "p0" / ".napari-flock").exists()
    assert "Imported 4 marks" in run("import f/p0 f/.napari-flock")
    assert run("export f/p0 -o out.csv") == "Wrote 4 rows to out.csv\n"


def test_channels_are_joined_by_a_pattern_or_said_not_to_be(run):
    assert "No files were joined" in run("index f --features classic --join-channels")
    shutil.copytree("f/p0", "g/nuclei")
    shutil.copytree("f/p0", "g/actin")
    assert run("index g --features classic --channel-pattern {channel}/*").startswith("4 images")
