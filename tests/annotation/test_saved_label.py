import json
from pathlib import Path

import pytest

from napari_flock import Annotator

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "label-v1"


@pytest.mark.parametrize("kind", ["classic", "published", "words", "table"])
def test_a_label_of_format_1_gives_the_scores_that_it_gave(tmp_path, kind):
    expected = json.loads((FORMAT_1 / "scores.json").read_text())[kind]
    features = FORMAT_1 / "features.csv" if kind == "table" else None
    with Annotator(FORMAT_1 / "images", tmp_path, features) as annotator:
        assert annotator.apply_label(FORMAT_1 / f"{kind}.flocklabel") == ("hell é", sum(s > 0.5 for s in expected))
        assert annotator.table(full=True)["score"].tolist() == pytest.approx(expected, abs=2e-3)
