import nibabel
import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def dialog(panel, stripes, tmp_path):
    """Run on folder, filled in for three subjects from scanners of other scales; a fourth lacks its FLAIR."""
    for number, gain in enumerate((1, 2, 5, 1), 1):
        folder = tmp_path / "study" / f"sub-0{number}" / "anat"
        folder.mkdir(parents=True)
        image, truth = stripes((18, 20, 24), 2, seed=number)
        mask = np.pad(truth[1:-1], ((1, 1), (0, 0), (0, 0))).clip(max=1)
        for kind, volume in (("T1w", image[..., 0] * gain), ("FLAIR", image[..., 1] * gain), ("mask", mask)):
            if (number, kind) != (4, "FLAIR"):
                nibabel.save(nibabel.Nifti1Image(volume, np.diag([2, 2, 2, 1])), folder / f"sub-0{number}_{kind}.nii")
    made = panel.widget.show_folder_dialog()
    made.folder.value, made.output.value = tmp_path / "study", tmp_path / "out"
    made.images.value, made.contrasts.value, made.inside.value = "*_T1w.nii", "*_FLAIR.nii", "*_mask.nii"
    return made


def finish(panel, dialog, button):
    button.click()
    panel.qtbot.waitUntil(lambda: not dialog.worker.busy, timeout=120_000)
    return panel.wait()


def test_a_cohort_is_paired_fitted_named_and_written(panel, dialog, tmp_path):
    panel.qtbot.waitUntil(lambda: dialog.listing.toPlainText().startswith("4 images, 1 with a problem\nsub-04"))
    assert finish(panel, dialog, dialog.fit_button).metadata["n_clusters"] == 3
    assert not (tmp_path / "out").exists()
    for label, name in enumerate(("CSF", "grey", "white"), 1):
        panel.rename(label, name)
    assert "CSF, grey, white" in dialog.classes.text()

    finish(panel, dialog, dialog.run_button)
    assert dialog.status.message.text().startswith("3 labelled, 1 failed")
    assert "Failed: sub-04" in dialog.listing.toPlainText()
    volumes = pd.read_csv(tmp_path / "out" / "volumes.csv")
    assert volumes["name"].tolist() == ["CSF", "grey", "white"] * 3
    assert volumes["volume_mL"].tolist() == pytest.approx([16 * 20 * 8 * 0.008] * 9)


def test_a_saved_model_needs_no_image_in_the_viewer(panel, dialog, tmp_path):
    finish(panel, dialog, dialog.fit_button).metadata["model"].renamed(1, "CSF").save(tmp_path / "model.json")
    panel.viewer.layers.clear()
    dialog.model.value = tmp_path / "model.json"
    finish(panel, dialog, dialog.run_button)
    assert pd.read_csv(tmp_path / "out" / "volumes.csv")["name"].tolist()[::3] == ["CSF"] * 3


def test_a_wrong_or_missing_entry_is_named(panel, dialog):
    dialog.images.value = "*_T2w.nii"
    finish(panel, dialog, dialog.run_button)
    assert "No image matches" in dialog.status.message.text()
    dialog.output.line_edit.value = ""
    finish(panel, dialog, dialog.run_button)
    assert dialog.status.message.text() == "Choose an output folder."


def test_masks_combine_and_files_that_are_passed_over_are_listed(panel, dialog, tmp_path):
    front = np.zeros((18, 20, 24), np.uint8)
    front[:, :5], front[:, 5:10] = 3, 4
    nibabel.save(nibabel.Nifti1Image(front, np.diag([2, 2, 2, 1])), tmp_path / "study" / "front.nii")
    dialog.exclude.value = "front.nii=3,8-10; front.nii = 4, 5"
    panel.qtbot.waitUntil(
        lambda: "without front.nii = 3, 8, 9, 10, without front.nii = 4" in dialog.listing.toPlainText()
    )
    finish(panel, dialog, dialog.run_button)
    assert pd.read_csv(tmp_path / "out" / "volumes.csv")["pixels"].tolist() == [16 * 10 * 8] * 9
    (tmp_path / "out" / "sub-01_dseg.nii.gz").rename(tmp_path / "study" / "sub-09_T1w.nii.gz")
    dialog.images.value = "*_T1w.nii*"
    panel.qtbot.waitUntil(lambda: "sub-09_T1w.nii.gz (labels or overlays" in dialog.listing.toPlainText())
