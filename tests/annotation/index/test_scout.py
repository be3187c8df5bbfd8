from dataclasses import replace

import numpy as np

from napari_flock import Annotator
from napari_flock.annotation.index import scout
from napari_flock.annotation.index.picture_vectors import PictureVectors
from napari_flock.execution import Job
from napari_flock.features.extractor import Extractor


def test_a_search_brings_its_images_to_the_network_first(tmp_path, write, monkeypatch):
    for number in range(200):
        write(tmp_path / f"{'rare' if number < 10 else 'usual'}{number}.png", number, (170 * (number < 10), 0, 0))
    for name, value in {"LEAST_WAITING": 50, "QUICK_STEP": 100, "DEEP_STEP": 8}.items():
        monkeypatch.setattr(scout, name, value)
    extract = Extractor.extract
    monkeypatch.setattr(Extractor, "prepare", lambda *_, **__: None)
    monkeypatch.setattr(Extractor, "extract", lambda self, picture: extract(replace(self, kind="classic"), picture))
    with Annotator(tmp_path) as annotator:
        slow = replace(Extractor.fit([annotator.thumbnails.picture(0)], "classic"), kind="deep")
        source, turns = PictureVectors(annotator.catalogue, slow), []
        leader = scout.Scout(source)
        leader.follow(np.array([0]), np.array([50]))
        source.complete(
            Job(),
            first=np.array([0]),
            saved=lambda: None,
            lead=lambda job: leader.lead(job, lambda: turns.append(source.slots >= 0)),
        )
        assert turns[2][:10].all()
        assert turns[2].sum() < 50
        assert (source.slots >= 0).all()
        assert len(list(annotator.project.glob("cache-1/features-*"))) == 1
