import pytest

from napari_flock.errors import InputError
from napari_flock.samples import sample_path


def test_the_samples_are_small_varied_and_credited():
    folder = sample_path("tiles").parent
    credits = (folder / "README.md").read_text(encoding="utf-8")
    assert sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) < 8_000_000
    assert len({path.read_bytes() for path in sample_path("tiles").glob("*/*.png")}) >= 300
    named = [*map(sample_path, ("brain", "scene", "microscopy")), *sample_path("tiles").iterdir()]
    assert [path.name for path in named if not path.exists() or f"`{path.name}`" not in credits] == []


def test_an_unknown_sample_is_refused_with_the_choices():
    with pytest.raises(InputError, match="brain, scene"):
        sample_path("liver")
