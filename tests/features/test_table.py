import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_flock.errors import InputError
from napari_flock.features import table
from napari_flock.features.table import read_feature_table

PATHS, VALUES = ["a/1.png", "b/é 2.png"], [[1.5, 20], [-3, 4000]]
FRAME = pd.DataFrame({"path": PATHS, "area": [1.5, -3], "mean": [20, 4000]})
WRITERS = {
    "plain.csv": lambda path: FRAME.to_csv(path, index=False),
    "numbered.csv": lambda path: FRAME.assign(note=["x", "y"]).to_csv(path),
    "german.CSV": lambda path: FRAME.to_csv(path, index=False, sep=";", decimal=",", encoding="utf-8-sig"),
    "titled.tsv": lambda path: path.write_text("Results\n\n" + FRAME.to_csv(index=False, sep="\t") + "\n\n", "utf-8"),
    "unnamed.csv": lambda path: FRAME.set_index("path").rename_axis(None).to_csv(path),
    "plain.parquet": FRAME.to_parquet,
    "indexed.parquet": FRAME.set_index("path").to_parquet,
    "filtered.parquet": FRAME.set_axis([7, 3]).to_parquet,
    "vectors.parquet": pd.DataFrame({"File": PATHS, "embedding": VALUES}).to_parquet,
    "plain.npz": lambda path: np.savez(path, paths=PATHS, features=VALUES, other=np.zeros((2, 5))),
    "nameless.npz": lambda path: np.savez_compressed(path, VALUES, [name.encode() for name in PATHS]),
}


def read(tmp_path, text):
    (tmp_path / "table.csv").write_text(text, "utf-8")
    return read_feature_table(tmp_path / "table.csv")


@pytest.mark.parametrize("name", WRITERS)
def test_every_form_gives_the_same_table(tmp_path, name):
    WRITERS[name](tmp_path / name)
    found = read_feature_table(tmp_path / name)
    assert found.paths == PATHS
    assert found.values.dtype == np.float32
    np.testing.assert_array_equal(found.values, VALUES)


def test_cellprofiler_objects_are_averaged_and_bookkeeping_is_left_out(tmp_path):
    found = read(
        tmp_path,
        "ImageNumber,ObjectNumber,Metadata_Plate,FileName_DNA,PathName_DNA,AreaShape_Area,ExecutionTime_01Load\n"
        "1,1,7,a.tif,/data/p,10,0.2\n1,2,7,a.tif,/data/p,30,0.2\n2,1,7,b.tif,/data/p,5,0.9\n",
    )
    assert found.paths == ["/data/p/a.tif", "/data/p/b.tif"]
    assert (found.columns, found.values.tolist()) == (["AreaShape_Area"], [[20], [5]])


def test_gaps_and_infinities_become_nan(tmp_path):
    values = read(tmp_path, "path,a,b\n1.png,,inf\n2.png,NA,1e99\n3.png,1,2\n").values
    np.testing.assert_array_equal(values, [[np.nan, np.nan], [np.nan, np.nan], [1, 2]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "needs a column named “path”.*“a”, “b”"),
        ("path,note\n1.png,x\n", "no column of numbers"),
        ("path,a\n", "no rows"),
        ("path,a\n1.png,1\n,2\n", "Row 3 .* names no image"),
        ("path,a,b\n1.png,1,1\n2.png,2,2\n3.png,n.d.,3\n", "Row 4 .*“n.d.” in column “a”"),
        ('path,a,b\n1.png,"1,234",1\n2.png,"2,000",2\n', "Row 2 .*“1,234”"),
    ],
)
def test_bad_tables_name_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"paths": np.array(PATHS, object), "features": VALUES}, "Save the paths as text"),
        ({"paths": PATHS[:1], "features": VALUES}, "1 paths but 2 rows"),
        ({"paths": PATHS, "a": VALUES, "b": VALUES}, "2-D array named “features”"),
        ({"features": VALUES}, "1-D array named “paths”"),
    ],
)
def test_bad_npz_files_name_the_cause_and_are_never_unpickled(tmp_path, arrays, message):
    np.savez(tmp_path / "table.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_feature_table(tmp_path / "table.npz")


@pytest.mark.parametrize("name", ["missing.csv", "missing.parquet", "missing.npz", "table.xlsx"])
def test_files_that_cannot_be_read_are_named(tmp_path, name):
    with pytest.raises(InputError, match=name):
        read_feature_table(tmp_path / name)


@pytest.mark.parametrize("name", ["plain.csv", "plain.parquet", "vectors.parquet", "plain.npz"])
@pytest.mark.parametrize("limit", ["MAX_COLUMNS", "MAX_BYTES"])
def test_limits_are_refused(tmp_path, monkeypatch, name, limit):
    WRITERS[name](tmp_path / name)
    monkeypatch.setattr(table, limit, 1)
    with pytest.raises(InputError, match="the limit is"):
        read_feature_table(tmp_path / name)


@pytest.mark.parametrize("name", ["german.CSV", "plain.parquet", "vectors.parquet", "plain.npz", "nameless.npz"])
@settings(max_examples=80)
@given(edits=st.lists(st.tuples(st.integers(0, 10_000), st.binary(min_size=1, max_size=2)), min_size=1, max_size=3))
def test_damaged_files_give_a_table_or_a_clear_error(tmp_path, name, edits):
    path = tmp_path / name
    WRITERS[name](path)
    data = bytearray(path.read_bytes())
    for place, replacement in edits:
        data[place % len(data) : place % len(data) + len(replacement)] = replacement
    path.write_bytes(data)
    with contextlib.suppress(InputError):
        found = read_feature_table(path)
        assert found.values.shape == (len(set(found.paths)), len(found.columns))


def test_measurements_are_used_whatever_their_names_and_the_rest_is_named(tmp_path):
    found = read(tmp_path, "id,path,channel_gfp_mean,Frame_diff,group_size,note,Metadata_Row\n1,a.png,1,2,3,x,4\n")
    assert found.columns == ["channel_gfp_mean", "Frame_diff", "group_size"]
    assert list(found.left_out) == ["id", "note", "Metadata_Row"]


@pytest.mark.parametrize("groups", ["Image,Image,Nuclei,Nuclei,Cells,Cells", "Image,,Nuclei,,Cells,"])
def test_objects_named_in_a_row_above_the_header(tmp_path, groups):
    names = "ImageNumber,FileName_DNA,ObjectNumber,Area,Area,ObjectNumber"
    found = read(tmp_path, f"{groups}\n{names}\n1,a.png,1,10,30,1\n2,b.png,1,20,40,1\n")
    assert (found.paths, found.columns) == (["a.png", "b.png"], ["Nuclei_Area", "Cells_Area"])
    assert found.values.tolist() == [[10, 30], [20, 40]]


def test_namesakes_on_two_plates_are_not_averaged(tmp_path):
    found = read(tmp_path, "Metadata_Plate,file,area\np1,a.png,1\np1,a.png,3\np2,a.png,9\n")
    assert (found.paths, found.values.tolist()) == (["p1/a.png", "p2/a.png"], [[2], [9]])


@pytest.mark.parametrize(
    ("rows", "area"),
    [
        (["1,234;1.5", "900;2"], [1234, 900]),
        (["1,234;1,5", "900;2"], [1.234, 900]),
        (["1.234;1,5", "900;2"], [1234, 900]),
        (["1.234;1.5", "900;2"], [1.234, 900]),
        (["1.234,5;1", "0,125;2"], [1234.5, 0.125]),
        (["1,234.5;1", "1,000,000;2"], [1234.5, 1e6]),
        (["1\N{NO-BREAK SPACE}234,5;1", "7;2"], [1234.5, 7]),
        (["1,234;1", "900;2"], None),
        (["1,5;1", "2.5;2"], None),
    ],
)
def test_commas_and_points_are_read_as_the_table_shows_or_refused(tmp_path, rows, area):
    text = "path;area;x\n" + "".join(f"{number}.png;{row}\n" for number, row in enumerate(rows))
    with contextlib.nullcontext() if area else pytest.raises(InputError, match=r"Row 2 .* column “area”"):
        assert read(tmp_path, text).values[:, 0].tolist() == pytest.approx(area)


def test_a_plate_number_is_not_learned_unless_a_saved_label_was_trained_on_it(tmp_path):
    assert read(tmp_path, "path,Plate,Image Number,area\na.png,1,1,5\n").columns == ["area"]
    assert read_feature_table(tmp_path / "table.csv", wanted=["Plate"]).columns == ["Plate", "area"]
