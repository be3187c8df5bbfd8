import numpy as np
import pytest
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest

from napari_flock import Annotator
from napari_flock.annotation.folder import remembered
from napari_flock.plugin.annotate import marking

Button, Modifier = Qt.MouseButton, Qt.KeyboardModifier


def marks(folder, label="bright"):
    with Annotator(folder) as annotator:
        return annotator.marks(label)


def test_submit_records_ticks_and_only_the_tiles_that_were_seen(person, cells):
    person.widget.view.page_size.value = 50
    person.wait()
    page, seen = person.page, len(person.grid.page.seen)
    assert len(page) == 50 > seen > 8
    person.click(0)
    person.click(1, modifier=Modifier.ControlModifier)
    assert f"1 yes, 1 skip, and the other {seen - 2} seen as no" in person.widget.workspace.hint.text()
    person.press("Return")
    assert marks(cells) == {page[0]: True} | dict.fromkeys(page[2:seen], False)
    assert not set(person.page) & set(page[:seen])
    assert person.widget.workspace.hits.pages == [(seen - 1, 1, "likeliest")]


def test_a_tile_that_did_not_load_is_not_recorded(person, cells):
    broken = person.page[2]
    (cells / broken).write_text("no picture")
    person.grid.page.seen.clear()
    person.widget.view.brightness.value = 1
    person.wait()
    person.press("Return")
    assert marks(cells)
    assert broken not in marks(cells)


def test_a_double_press_does_not_submit_the_next_page(person, cells, monkeypatch):
    person.answer()
    before = marks(cells)
    monkeypatch.setattr(marking, "DOUBLE_PRESS_SECONDS", 60)
    person.press("Return")
    assert marks(cells) == before


def test_mouse_gestures(person):
    grid = person.grid
    person.click(0, Button.RightButton)
    person.click(2, modifier=Modifier.ShiftModifier)
    assert person.ticks == dict.fromkeys([0, 1, 2], "NO")
    person.press("Escape")
    QTest.mousePress(grid.viewport(), Button.LeftButton, pos=grid.box(1).center())
    for tile in (grid.columns + 3, grid.columns + 2):
        QTest.mouseMove(grid.viewport(), grid.box(tile).center())
    QTest.mouseRelease(grid.viewport(), Button.LeftButton)
    assert person.ticks == dict.fromkeys([1, 2, grid.columns + 1, grid.columns + 2], "YES")
    person.press("Z", Modifier.ControlModifier)
    assert person.ticks == {}


def test_keyboard_alone(person):
    for key in ("Y", "N", "S", "Down", "Space"):
        person.press(key)
    assert person.ticks == {0: "YES", 1: "NO", 2: "SKIP", 3 + person.grid.columns: "YES"}
    person.press("A")
    assert list(person.ticks.values()).count("YES") == len(person.page) - 2


def test_undo_brings_the_page_back_with_its_ticks_after_a_restart_too(person, cells):
    page = person.page
    person.click(3)
    person.press("Return")
    saved = marks(cells)
    person.session.reopen()
    person.wait()
    person.press("Z", Modifier.ControlModifier)
    assert (sorted(person.page), list(person.grid.page.ticks), marks(cells)) == (sorted(page), [page[3]], {})
    person.press("Y", Modifier.ControlModifier)
    assert (marks(cells), person.ticks) == (saved, {})


def test_a_failed_save_keeps_the_page_and_its_ticks(person, cells):
    page, database = person.page, person.session.annotator.parts.project._store._db
    person.click(0)
    database.execute("PRAGMA query_only = ON")
    person.press("Return")
    assert "Cannot save" in person.message
    assert (person.page, person.ticks) == (page, {0: "YES"})
    database.execute("PRAGMA query_only = OFF")
    person.press("Return")
    assert marks(cells)[page[0]]


def test_a_page_does_not_overwrite_another_window(person, cells):
    taken = person.page[0]
    with Annotator(cells) as other:
        other.mark("bright", yes=[taken])
    person.press("Return")
    assert marks(cells)[taken]
    assert "Another window" in person.message


def test_ticks_made_before_the_label_is_named_count(newcomer, cells):
    person = newcomer.open(cells, label=None)
    first = person.page[0]
    person.click(0)
    person.press("Return")
    assert "name" in person.message
    person.widget.label_bar.name.setText("<b>A & B")
    person.widget.workspace.submit_button.click()
    person.wait()
    assert marks(cells, "<b>A & B")[first]


def test_ticks_outlive_a_look_at_another_tab(person, cells):
    first = person.page[0]
    person.click(0)
    person.go_to("Review")
    person.press("Return")
    assert marks(cells) == {first: True}


def test_reviewing_changes_and_clears_marks(person, cells):
    person.answer()
    before = marks(cells)
    person.go_to("Review")
    assert len(person.page) == 90
    person.widget.review_tab.which.value = "Marked yes"
    person.wait()
    turned, cleared = person.page[:2]
    person.click(0)
    person.click(1, Button.MiddleButton)
    person.press("Return")
    del before[cleared]
    assert marks(cells) == before | {turned: False}
    person.widget.review_tab.which.value = "All images"
    person.widget.review_tab.text.value = "a02"
    person.widget.review_tab.subfolder.value = "dim"
    person.wait()
    assert len(person.page) == 15


def test_labels_are_renamed_merged_and_deleted_with_undo(person, cells):
    bar = person.widget.label_bar
    person.answer()
    saved = marks(cells)
    person.choose(bar.menu, "Rename")
    person.name("lit")
    bar.add_button.click()
    person.name("other")
    bar.switch("lit")
    person.wait()
    bar.merge("other")
    person.wait()
    assert (person.session.labels, marks(cells, "other")) == (["other"], saved)
    person.choose(bar.menu, "Delete")
    assert bar.name.isVisible()
    for _ in range(4):
        person.widget.workspace.undo_button.click()
        person.wait()
    assert (bar.choice.currentText(), bar.choice.isVisible(), marks(cells)) == ("bright", True, saved)


@pytest.mark.viewer
def test_in_the_real_viewer_keys_stay_in_the_panel_and_layers_are_reused(real_viewer, cells, make_person, qtbot):
    own = real_viewer.add_labels(np.zeros((40, 40), np.uint8), name="mine")
    _, widget = real_viewer.window.add_plugin_dock_widget("napari-flock", "Annotate folder")
    real_viewer.show()
    widget.window().resize(1366, 768)
    person = make_person(widget).open(cells)
    assert widget.window().height() <= 768
    for key in ("2", "Right", "Space", "V", "Delete", "E"):
        person.press(key)
        qtbot.waitUntil(lambda: not widget.follower.busy, timeout=30_000)
    assert (own.mode, own.visible, len(real_viewer.layers)) == ("pan_zoom", True, 4)
    before = [layer.unique_id for layer in real_viewer.layers]
    person.press("Right")
    qtbot.waitUntil(lambda: not widget.follower.busy, timeout=30_000)
    assert [layer.unique_id for layer in real_viewer.layers] == before
    assert real_viewer.layers[2].data.dtype == np.uint16
    assert real_viewer.layers[2].name.endswith(person.page[2].split("/")[1])
    person.press("Return")
    qtbot.waitUntil(lambda: real_viewer.layers[2].name.endswith(person.page[0].split("/")[1]), timeout=30_000)


def test_a_large_folder_is_shown_as_remembered_and_then_takes_in_its_changes(newcomer, cells, monkeypatch):
    monkeypatch.setattr(remembered, "LEAST_REMEMBERED", 1)
    newcomer.open(cells)
    next(cells.glob("dim/*")).unlink()
    counts = []
    newcomer.session.opened.connect(lambda: counts.append(len(newcomer.session.annotator.catalogue)))
    newcomer.open(cells, label=None)
    assert counts == [90, 89]


def test_a_label_that_another_window_renamed_is_not_made_again(person, cells):
    with Annotator(cells) as other:
        other.rename_label("bright", "light")
    person.answer()
    assert "another window has renamed" in person.message
    assert person.session.labels == ["light"]
