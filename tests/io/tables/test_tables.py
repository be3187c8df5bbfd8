import pytest

from napari_flock import FlockError
from napari_flock.io.tables.table_reading import read_table


def read(tmp_path, content, **options):
    (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(tmp_path / "t.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        "path,size\n007,1.5\nNA,\n",
        '\ufeff"path","size"\r\n"007","1.5"\r\n"NA",""',
        "sep=;\npath;size;\n007;1,5;\n;;\nNA;n/a;\n;;\n",
        "Plate 3, day 2\nFile:\tx.csv\n\npath\tsize\tempty\n007\t1.5\t\n  \nNA\t\t\n",
        "path, size \r007, 1.5\rNA, \r",
    ],
)
def test_the_same_table_however_it_is_saved(tmp_path, text):
    table = read(tmp_path, text, numbers=True)
    assert table["path"].tolist() == ["007", "NA"]
    assert table["size"].fillna(-1).tolist() == [1.5, -1]


def test_rows_are_numbered_as_a_spreadsheet_shows_them(tmp_path):
    assert read(tmp_path, "Title\n\npath,a\nx,1\n\ny,2\n").index.tolist() == [4, 6]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        ("path\né".encode("cp1252"), "UTF-8"),
        ("path\na".encode("utf-16"), "UTF-8"),
        ("path,a\nx,1\ny,1,5\n", "Row 3"),
        ("path,a\nx,1,2,3\n", "do not fit"),
        ('path,a\n"x,1\n', "quote"),
        ("path,a,a\nx,1,2\n", "two columns"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, content, message):
    with pytest.raises(FlockError, match=message):
        read(tmp_path, content)


def test_no_row_is_lost_to_a_header_that_is_hard_to_see(tmp_path):
    assert read(tmp_path, ",area,mean\na.png,1,2\nb.png,3,4\n").shape == (2, 3)
    assert list(read(tmp_path, "a.png,cat\nb.png,image\nc.png,dog\n")) == ["a.png", "cat"]
