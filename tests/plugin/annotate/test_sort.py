import pytest
from qtpy.QtCore import QPoint, Qt
from qtpy.QtTest import QTest

from napari_flock import Annotator
from napari_flock.plugin.annotate.widget import AnnotateWidget

LEFT = Qt.MouseButton.LeftButton


@pytest.fixture
def person(newcomer, cells):
    newcomer.open(cells, label=None).go_to("Sort")
    newcomer.widget.view.page_size.value = 20
    newcomer.board, newcomer.tab = newcomer.widget.sort_tab.board, newcomer.widget.sort_tab
    return newcomer


def sort_page(person):
    """Press the right number for each image that stands in the wrong place, and accept."""
    board = person.board
    for path in list(board.page.files):
        if board.page.class_of(path) != (right := path.split("/")[0]):
            board.chosen = [path]
            person.press(str(1 + board.page.classes.index(right)))
    while person.widget.workspace.submit_button.text() != "Accept":
        person.press("Return")
    person.press("Return")


def drag(board, path, to):
    QTest.mousePress(board.viewport(), LEFT, pos=board.box(path).center())
    QTest.mouseMove(board.viewport(), to)
    QTest.mouseRelease(board.viewport(), LEFT, pos=to)


def test_from_names_to_the_rest_and_its_review(person):
    person.name("bright, dim")
    assert list(person.board.page.sections()) == [None]
    sort_page(person)
    page = person.board.page
    assert all(path.startswith(page.class_of(path)) for path in page.files)
    assert "of the other 70 would be wrong" in person.tab.estimate.text()
    review = person.widget.review_tab
    review.which.value = "Images with no class"
    person.go_to("Review")
    assert len(person.page) == 70
    person.go_to("Sort")
    person.tab.predict_button.click()
    person.wait()
    assert person.tab.tally.text() == "20 sorted · 70 predicted · 0 with no class"
    review.which.value = "Predicted classes, least sure first"
    person.go_to("Review")
    assert list(person.grid.page.classes) == [path.split("/")[0] for path in person.page]
    assert sorted(person.grid.page.scores) == list(person.grid.page.scores)
    assert len(person.page) == 70


def test_dragging_a_new_class_and_undo_keep_the_page(person):
    person.name("bright, dim")
    sort_page(person)
    board, paths = person.board, list(person.board.page.files)
    first, second = next(iter(board.page.sections().values()))[:2]
    person.widget.label_bar.add_button.click()
    person.name("odd")
    assert list(board.page.files) == paths
    button = person.tab.class_keys.buttons["odd"]
    drag(board, first, board.viewport().mapFromGlobal(button.mapToGlobal(QPoint(5, 5))))
    board.verticalScrollBar().setValue(0)
    drag(board, second, board.box(first).center())
    assert board.page.sections()["odd"] == [first, second]
    person.press("Z", Qt.KeyboardModifier.ControlModifier)
    assert board.page.sections()["odd"] == [first]
    person.tab.predict_button.click()
    assert "Accept this page first" in person.message
    person.press("Return")
    assert person.session.annotator.tally("odd").yes == 1


def test_only_a_page_that_was_seen_whole_is_accepted(person):
    person.name("bright, dim")
    sort_page(person)
    person.widget.view.page_size.value = 100
    person.wait()
    sort_page(person)
    assert person.widget.workspace.submit_button.text() == "Next screen"
    before = person.tab.tally.text()
    person.press("Return")
    assert person.tab.tally.text() == before


def test_groups_are_named_and_merged_with_their_images(person):
    person.tab.groups_button.click()
    person.wait()
    sections = person.board.page.sections()
    first, second = list(sections)[:2]
    QTest.mouseDClick(person.board.viewport(), LEFT, pos=QPoint(20, 8))
    person.name("<b>&mine")
    assert person.board.page.sections()["<b>&mine"] == sections[first]
    person.widget.label_bar.merge(second)
    person.wait()
    assert set(person.board.page.sections()[second]) == {*sections[first], *sections[second]}


def test_moves_outlive_the_panel_until_they_are_accepted(person, cells, viewer_model, qtbot, make_person):
    person.name("bright; dim")
    first, second, sorted_elsewhere = list(person.board.page.files)[-3:]
    person.board.page.move([first, sorted_elsewhere], "dim")
    person.board.page.move([second], "bright")
    person.widget.hide()
    person.session.annotator.assign({sorted_elsewhere: "bright"})

    def reopened():
        qtbot.addWidget(widget := AnnotateWidget(viewer_model))
        widget.resize(480, 620)
        widget.show()
        widget.view.follow.value, widget.view.page_size.value = False, 10
        return make_person(widget).open(cells, label=None)

    again = reopened()
    page = again.widget.sort_tab.board.page
    assert (len(page), page.answers().items() >= {first: "dim", second: "bright"}.items()) == (10, True)
    assert "are back: 2" in again.message
    again.press("Return")
    assert again.session.annotator.marks("dim")[first]
    again.widget.hide()
    assert reopened().session.moves == {}


def test_an_undone_page_comes_back_with_its_moves(person):
    person.name("bright, dim")
    paths = set(person.board.page.files)
    sort_page(person)
    assert not person.session.has_unsubmitted
    person.press("Z", Qt.KeyboardModifier.ControlModifier)
    assert person.board.page.answers() == {path: path.split("/")[0] for path in paths}


def test_a_class_that_another_window_renamed_is_not_made_again(person, cells):
    person.name("bright, dim")
    sort_page(person)
    with Annotator(cells) as other:
        other.rename_label("dim", "dark")
    person.press("Return")
    assert "Another window has changed the classes" in person.message
    person.press("Return")
    assert person.session.annotator.labels == ["bright", "dark"]
    assert person.tab.tally.text().startswith("40 sorted")
