import numpy as np
import pandas as pd


def test_the_table_follows_the_frame_in_view_and_is_saved_whole(panel, tmp_path):
    truth = np.broadcast_to(np.arange(40) >= np.array([10, 20, 30])[:, None, None], (3, 30, 40))
    panel.viewer.add_image(
        50 + 100 * truth + np.random.default_rng(0).normal(0, 2, truth.shape),
        axis_labels=("time", "y", "x"),
        scale=(5, 1, 1),
    )
    panel.widget.inputs.settings["n_clusters"].value = 2
    panel.press("Classify")
    for frame, dark in ((2, 900), (0, 300)):
        panel.viewer.dims.set_current_step(0, frame)
        assert list(panel.counted()["pixels"]) == [dark, 1200 - dark]
        assert (panel.column(2), panel.column(3)) == ([str(frame)] * 2, [str(dark), str(1200 - dark)])
    panel.rename(1, "dark")
    panel.results.outputs.save_table(tmp_path / "table.csv")
    panel.wait()
    assert list(pd.read_csv(tmp_path / "table.csv").query("name == 'dark'")["pixels"]) == [300, 600, 900]
