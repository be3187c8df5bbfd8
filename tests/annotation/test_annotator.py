import inspect

import pytest

from napari_flock import Annotator, FlockError

# What the manual of the first release lists.
RELEASED = """
    accept_group acting add_label add_marks apply_label audit browse catalogue check_known clear_predictions close
    copy_marks counts doubted ensure_label entries export_counts export_csv export_folders flagged groups hits
    import_csv import_subfolders index is_indexed labels last_label looks_split mark marks merge_labels n_indexed
    next_redo next_undo notes numbers paths predict predictions problems reading redo remove_label rename_label rivals
    save_label save_setting scan scores set_exclusive setting statuses submit suggest table tally thumbnails undo
"""


def test_every_released_name_is_there_and_every_name_leads_to_a_part(annotator):
    offered = {name: getattr(annotator, name) for name in dir(Annotator) if not name.startswith("_")}
    assert offered.keys() >= set(RELEASED.split())
    for name, found in offered.items():
        if inspect.ismethod(found):
            assert found.__doc__, name
            part = inspect.getclosurevars(found).nonlocals["part"]
            assert getattr(type(getattr(annotator.parts, part)), found.__name__) is found.__wrapped__, name


def test_help_shows_the_arguments_of_the_part(annotator):
    assert list(inspect.signature(annotator.mark).parameters) == ["label", "yes", "no", "clear"]


def test_an_option_that_is_set_reaches_its_part(annotator):
    annotator.scoring = "published"
    assert annotator.parts.suggester.scoring == "published"


def test_unknown_features_are_refused_before_a_project_is_made(folder):
    with pytest.raises(FlockError, match="features must be"):
        Annotator(folder, features="shallow")
    assert not (folder / ".napari-flock").exists()
