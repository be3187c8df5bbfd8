from dataclasses import replace

import pytest

from napari_flock import Annotator
from napari_flock.annotation.folder import remembered


@pytest.fixture(autouse=True)
def every_folder_is_large(monkeypatch):
    monkeypatch.setattr(remembered, "LEAST_REMEMBERED", 1)


@pytest.mark.parametrize("name", ["red/0.png", "red/new.png"])
def test_a_remembered_listing_serves_until_the_folder_is_looked_at(annotator, folder, write, name):
    paths = annotator.paths
    assert not annotator.parts.project.has_changed()
    write(folder / name, 999)
    with Annotator(folder) as again:
        again.scan(remembered=True)
        assert again.paths == paths
        assert again.parts.project.has_changed()
    with Annotator(folder) as plain:
        assert name in plain.paths


def test_a_listing_that_leads_out_of_the_folder_is_not_used(annotator):
    listing, cache = annotator.catalogue.listing, annotator.parts.project.cache
    assert remembered.recall(annotator.folder, cache, False).paths == listing.paths
    assert remembered.recall(annotator.folder.parent, cache, False) is None
    remembered.remember(replace(listing, paths=["../a.png", *listing.paths[1:]]), cache, False)
    assert remembered.recall(annotator.folder, cache, False) is None
