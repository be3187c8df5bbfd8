import csv

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_flock.errors import StorageError
from napari_flock.io.atomic import replacing
from napari_flock.io.tables.spreadsheet import unguard, write_csv


@given(st.text("=+-@' \t\r\n\",éa1", min_size=1, max_size=6))
def test_text_never_runs_as_a_formula_and_comes_back_exactly(tmp_path, text):
    write_csv(pd.DataFrame({text: [text], "number": [-1.5]}), tmp_path / "table.csv")
    with (tmp_path / "table.csv").open(encoding="utf-8-sig", newline="") as file:
        (header, _), (cell, number) = csv.reader(file)
    assert not cell.lstrip().startswith(tuple("=+-@"))
    assert (unguard(header), unguard(cell), number) == (text, text, "-1.5")


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing(tmp_path):
    def write():
        with replacing(tmp_path / "a.txt") as temporary:
            temporary.write_text("half")
            raise OSError(28, "No space left on device")

    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(StorageError, match=r"a\.txt: No space left"):
        write()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.txt", "old")]
