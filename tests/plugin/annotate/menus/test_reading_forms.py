import numpy as np
import pytest
import tifffile
from qtpy.QtCore import Qt

from napari_flock import Annotator
from napari_flock.plugin.annotate.menus.reading_forms import ChannelsForm, ColumnsForm
from napari_flock.plugin.annotate.widget import AnnotateWidget
from napari_flock.plugin.qt import dialogs


def take_offer(person, text):
    buttons = person.widget.notice.buttons
    person.qtbot.waitUntil(lambda: any(button.isVisible() and button.text() == text for button in buttons))
    next(button for button in buttons if button.text() == text).click()
    person.wait()


def test_an_unclear_table_asks_for_its_columns(person, tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text('file,diagnosis,fold\nA01_00.tif,"a, b",0\nA02_01.tif,c,1\n')
    monkeypatch.setattr(dialogs, "ask_file", lambda *_: tmp_path / "t.csv")
    person.choose(person.widget.folder_menu, "Import labels from a CSV")
    form = person.widget.findChild(ColumnsForm)
    assert (form.path.value, form.ok_button.isEnabled()) == ("file", False)
    form.labels.value = ["diagnosis"]
    assert "A02_01.tif  →  diagnosis = c" in form.outcome.text()
    form.accept()
    person.wait()
    form = next(form for form in person.widget.findChildren(ColumnsForm) if form.isVisible())
    form.separator.value = ","
    form.accept()
    person.wait()
    assert person.session.annotator.labels == ["bright", "a", "b", "c"]
    assert "Not used: “fold”" in person.message


def test_the_panel_says_that_it_joined_none_and_takes_a_pattern(newcomer, tmp_path):
    for name in (f"{well}_{stain}.tif" for well in range(4) for stain in ("actin", "nuclei")):
        tifffile.imwrite(
            tmp_path / name, np.random.default_rng(list(name.encode())).integers(99, size=(9, 9), dtype="u2")
        )
    newcomer.open(tmp_path, join_channels=True)
    take_offer(newcomer, "Pattern…")
    assert "No files were joined" in newcomer.widget.notice.text.text()
    form = newcomer.widget.findChild(ChannelsForm)
    form.pattern.value = "*-{channel}"
    assert not form.ok_button.isEnabled()
    form.pattern.value = "*_{channel}"
    assert "4 images with the channels actin, nuclei" in form.outcome.text()
    form.accept()
    newcomer.wait()
    assert (len(newcomer.page), newcomer.session.scale.n_channels) == (4, 2)


def test_a_subfolder_offers_the_marks_of_its_parent(newcomer, cells):
    with Annotator(cells) as parent:
        parent.mark("x", yes=["bright/A01_00.tif"], no=["dim/A02_01.tif"])
    take_offer(newcomer.open(cells / "bright", label=None), "Import them")
    assert newcomer.session.annotator.marks("x") == {"A01_00.tif": True}


@pytest.fixture
def reopen(viewer_model, qtbot, make_person, cells):
    def run():
        widget = AnnotateWidget(viewer_model)
        qtbot.addWidget(widget)
        widget.resize(480, 620)
        widget.show()
        widget.view.follow.value = False
        return make_person(widget).open(cells, label=None)

    return run


@pytest.mark.parametrize("label", ["bright", None])
def test_ticks_outlive_the_panel_until_they_are_submitted(newcomer, cells, reopen, label):
    newcomer.open(cells, label)
    ticked = [newcomer.page[3], newcomer.page[5]]
    newcomer.click(3)
    newcomer.click(5)
    newcomer.widget.hide()
    later = reopen()
    assert (later.page[:2], later.ticks) == (ticked, {0: "YES", 1: "YES"})
    assert "are back: 2" in later.message
    if label is None:
        later.name("bright")
    assert later.session.annotator.marks("bright") == {}
    later.press("Return")
    assert {path for path, yes in later.session.annotator.marks("bright").items() if yes} == set(ticked)
    later.press("Z", Qt.KeyboardModifier.ControlModifier)
    later.press("Escape")
    later.widget.hide()
    assert reopen().ticks == {}


def test_ticks_wait_while_another_folder_is_open_and_yield_to_later_marks(person, cells):
    ticked = person.page[:2]
    person.click(0)
    person.click(1)
    person.open(cells / "dim", label=None)
    with Annotator(cells) as other:
        other.mark("bright", no=ticked[:1])
    assert list(person.open(cells, label=None).grid.page.ticks) == ticked[1:]
