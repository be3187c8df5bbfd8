import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest

from napari_flock import Annotator, FlockError
from napari_flock.annotation.project.marks_file import sqlite_uri
from napari_flock.errors import StorageError

TESTS = Path(__file__).parents[2]
posix = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and links")


@pytest.fixture
def marks_file(folder):
    with Annotator(folder) as annotator:
        annotator.mark("x", yes=["red/0.png"], no=["blue/0.png"])
    return folder / ".napari-flock" / "marks.sqlite"


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def test_a_project_of_format_1_opens(tmp_path):
    folder = shutil.copytree(TESTS / "fixtures" / "project-v1", tmp_path / "copy")
    with Annotator(folder, project=folder / "project") as annotator:
        assert annotator.labels == ["pale", "sombre é"]
        assert annotator.rivals("pale") == ["sombre é"]
        assert annotator.marks("pale") == {"a/0.png": True, "a/1.png": False, "b/2.png": False}
        assert annotator.predictions("pale") == {"b/3.png": True}
        assert annotator.table()["score"].max() == 0.75
        assert annotator.hits("pale") == [(2, 1, "likeliest")]
        assert (annotator.features, annotator.flagged()) == ("classic", {})
        assert annotator.redo().title == "Delete the label “pale”"
        assert annotator.labels == ["sombre é"]


@posix
def test_killing_loses_no_acknowledged_mark(tmp_path):
    command = [sys.executable, TESTS / "benchmarks" / "killing.py", "--kills", "8"]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"XDG_DATA_HOME": str(tmp_path)})
    assert result.returncode == 0, result.stderr


def test_a_full_disk_is_named_and_keeps_what_was_there(marks_file, annotator, folder):
    database, before = annotator.parts.project._store._db, annotator.marks("x")
    database.execute("PRAGMA max_page_count = 1")
    with pytest.raises(StorageError, match="disk is full"):
        annotator.mark("細" * 200, yes=annotator.paths)
    assert annotator.labels == ["x"]
    assert annotator.marks("x") == before
    database.execute("PRAGMA max_page_count = 100000")
    annotator.mark("x", yes=["red/7.png"])
    with Annotator(folder) as again:
        assert again.marks("x") == before | {"red/7.png": True}


def test_no_write_ahead_log_is_ever_used(marks_file, folder):
    run_sql(marks_file, "PRAGMA journal_mode = WAL")
    with Annotator(folder) as annotator:
        annotator.mark("x", yes=["red/1.png"])
        assert [path.name for path in marks_file.parent.glob("marks*")] == ["marks.sqlite"]
        assert annotator.parts.project._store._db.execute("PRAGMA synchronous").fetchone() == (3,)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("PRAGMA user_version = 3", "format 3"),
        ("PRAGMA application_id = 7", "not a napari-flock project"),
        ("CREATE TRIGGER t AFTER INSERT ON actions BEGIN DELETE FROM marks; END", "damaged"),
        ("ALTER TABLE marks RENAME TO m; CREATE VIEW marks AS SELECT * FROM m", "damaged"),
        ("UPDATE marks SET image = image + 99", "damaged"),
        ("UPDATE marks SET answer = 'yes'", "damaged"),
        ("UPDATE marks SET answer = 300", "damaged"),
        ('UPDATE actions SET edits = \'[["exec", "x"]]\'', "damaged"),
        ("UPDATE actions SET state = 9", "damaged"),
        ("DELETE FROM images WHERE id = 0", "damaged"),
        ("INSERT INTO predictions VALUES (1, 'x', x'00')", "damaged"),
    ],
)
def test_a_foreign_or_damaged_file_is_refused_and_left_alone(marks_file, folder, script, message):
    run_sql(marks_file, script)
    before = marks_file.read_bytes()
    with pytest.raises(FlockError, match=message), Annotator(folder) as annotator:
        annotator.mark("x", yes=["red/1.png"])
    assert marks_file.read_bytes() == before


def test_random_damage_gives_a_message_or_a_working_project(marks_file, folder):
    sound, random = marks_file.read_bytes(), np.random.default_rng(0)
    used, refused = np.flatnonzero(np.frombuffer(sound, np.uint8)), 0
    for _ in range(150):
        damaged = np.frombuffer(sound, np.uint8).copy()
        damaged[random.choice(used[used > 3 * 4096] if random.random() < 0.7 else used, 2)] = random.integers(
            256, size=2
        )
        marks_file.write_bytes(damaged)
        try:
            with Annotator(folder) as annotator:
                annotator.table(full=True)
                annotator.mark("x", yes=["red/1.png"])
                annotator.undo()
        except FlockError:
            refused += 1
    assert refused


def test_paths_and_labels_in_a_project_cannot_lead_outside(marks_file, folder, tmp_path):
    (tmp_path / "secret.png").write_text("private")
    run_sql(marks_file, "UPDATE images SET path = '../secret.png', digest = 5 WHERE path LIKE 'red%'")
    with Annotator(folder) as annotator:
        annotator.mark("../../escape", yes=["red/1.png"])
        annotator.export_folders(tmp_path / "out")
    copies = [path.relative_to(tmp_path / "out") for path in (tmp_path / "out").rglob("*.png")]
    assert copies == [Path("_._.._escape/red/1.png")]


@posix
@pytest.mark.parametrize("name", ["", "/marks.sqlite", "/marks.sqlite-journal", "/cache-1"])
def test_a_project_is_never_written_through_a_link(folder, tmp_path, name):
    outside, link = tmp_path / "outside", folder / f".napari-flock{name}"
    outside.mkdir()
    link.parent.mkdir(exist_ok=True)
    link.symlink_to(outside / "file" if "marks" in name else outside)
    with pytest.raises(FlockError, match="link"), Annotator(folder, features="classic") as annotator:
        annotator.index()
    assert not any(outside.iterdir())


def test_a_journal_that_names_another_file_is_refused(marks_file, folder):
    marks_file.with_name("marks.sqlite-journal").write_bytes(bytes(512) + bytes.fromhex("d9d505f920a163d7"))
    with pytest.raises(FlockError, match="not written by napari-flock"):
        Annotator(folder)


@posix
def test_a_write_that_the_system_refuses_halfway_is_rolled_back(marks_file, folder):
    script = f"""
import resource, signal
from napari_flock import Annotator, FlockError
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
with Annotator({str(folder)!r}) as annotator:
    resource.setrlimit(resource.RLIMIT_FSIZE, [{marks_file.stat().st_size}] * 2)
    try:
        annotator.mark(chr(0x7D30) * 200, yes=annotator.paths)
    except FlockError as error:
        print(error)
"""
    assert "disk is full" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    with Annotator(folder) as annotator:
        assert (annotator.labels, annotator.marks("x")) == (["x"], {"red/0.png": True, "blue/0.png": False})


@pytest.mark.parametrize("kept", [0, 50, 4096])
def test_a_marks_file_that_was_cut_short_is_damaged_and_not_new(marks_file, folder, kept):
    os.truncate(marks_file, kept)
    with pytest.raises(FlockError, match="damaged"):
        Annotator(folder)
    assert marks_file.stat().st_size == kept


@pytest.mark.parametrize("links", [True, False])
def test_a_new_project_appears_whole(folder, monkeypatch, links):
    def refuse(*_):
        raise PermissionError

    def mark(number):
        with Annotator(folder) as annotator:
            annotator.mark("x", yes=[f"red/{number}.png"])

    if not links:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    with ThreadPoolExecutor(6 if links else 1) as pool:
        list(pool.map(mark, range(6)))
    with Annotator(folder) as annotator:
        assert len(annotator.marks("x")) == 6
    assert sorted(path.name for path in annotator.project.iterdir()) == ["cache-1", "marks.sqlite"]


def test_paths_on_windows_become_uris_with_no_authority():
    assert sqlite_uri(PureWindowsPath(r"\\lab\share\a b#1\m")) == "file:////lab/share/a%20b%231/m"
    assert sqlite_uri(PureWindowsPath(r"C:\50%\é?")) == "file:///C:/50%25/%C3%A9%3F"


@posix
def test_sqlite_opens_the_uri_of_a_share(marks_file):
    share = PureWindowsPath(f"/{marks_file}")  # To Linux, //tmp/x is /tmp/x.
    with closing(sqlite3.connect(f"{sqlite_uri(share)}?mode=ro", uri=True)) as database:
        assert database.execute("SELECT count(*) FROM marks").fetchone() == (2,)
