"""What was done to an image, with what every "auto" decided, in sentences for a paper's methods section."""

from typing import Any

import numpy as np

from napari_flock.version import __version__

_OMRAN = (
    "Omran, M. G. H. (2004). Particle Swarm Optimization Methods for Pattern Recognition and Image Processing. "
    "PhD thesis, University of Pretoria."
)
_OMRAN_AND_OTHERS = (
    "Omran, M. G. H., Salman, A. and Engelbrecht, A. P. (2006). Dynamic clustering using particle swarm optimization "
    "with application in image segmentation. Pattern Analysis and Applications 8, 332-344."
)
_OQUAB = "Oquab, M. and others (2023). DINOv2: Learning Robust Visual Features without Supervision. arXiv:2304.07193."
_SEARCHES = {"ga": "a genetic algorithm", "random": "random search", "pso-lbest": "an lbest swarm"}
_MOST_CHANNELS_NAMED = 13


def methods_text(result: Any) -> str:
    """Return the sentences on a `Classification`, and under them the works to cite."""
    sentences = [*_classes(result), *_teaching(result), *_preparation(result), *_finish(result)]
    works = [_OMRAN_AND_OTHERS, _OMRAN, *[_OQUAB] * any("DINOv2 (" in sentence for sentence in sentences)]
    return "\n\n".join([" ".join(sentences), *works])


def _classes(result: Any) -> list[str]:
    model, settings, record = result.model, result.settings, result.record
    names = record.channel_names or ()
    channels = f"{record.n_channels} channel{'s' * (record.n_channels > 1)}"
    channels += f" ({', '.join(names)})" if 0 < len(names) <= _MOST_CHANNELS_NAMED else ""
    if model.lesson is not None and not model.lesson.kept:
        return [
            f"Pixels were classified on {channels} with napari-flock {__version__}, into {model.n_clusters} classes "
            "that were shown by examples. Images were compared by the clusters that dynamic clustering with particle "
            f"swarm optimization (Omran et al. 2006; Omran 2004) found in them, with seed {settings.random_state}."
        ]
    search = f", with {_SEARCHES[settings.optimizer]} as its search" if settings.optimizer in _SEARCHES else ""
    sentences = [
        f"Pixels were classified on {channels} with napari-flock {__version__}, by dynamic clustering with particle "
        f"swarm optimization (Omran et al. 2006; Omran 2004){search}, with seed {settings.random_state}."
    ]
    if settings.n_clusters is not None or model.n_before_edits != model.chosen_count:
        sentences.append(f"The number of classes was set to {model.n_before_edits}.")
    else:
        judge = "napari-flock's score" if settings.validity == "auto" else f"the {settings.validity} index"
        sentences.append(f"The number of classes, {model.n_before_edits}, was chosen by {judge}.")
    if model.textures is not None:
        sentences.append("Classes were found on the texture around each pixel, at several scales.")
    if model.edits:
        sentences.append(f"Classes were then merged or split by hand, into {model.n_found}.")
    return sentences


def _teaching(result: Any) -> list[str]:
    if (lesson := result.model.lesson) is None:
        return []
    pixels = sum(int((each.examples.runs.stops - each.examples.runs.starts).sum()) for each in lesson.sources)
    images = f"{len(lesson.sources)} image{'s' * (len(lesson.sources) != 1)}"
    sentences = [f"The examples were {pixels:,} painted pixels in {images}."]
    if weights := result.labeller.lesson.weights:
        shares = ", ".join(f"{view} {share:.0%}" for view, share in weights.items())
        shares = shares.replace("DINOv2", "patch tokens of DINOv2 (Oquab and others 2023)")
        aim = f"corrected the found classes, into {result.n_clusters}," if lesson.kept else "learned them"
        sentences.append(f"Kernel ridge regression {aim} on features that were weighed as follows: {shares}.")
    return sentences


def _preparation(result: Any) -> list[str]:
    how = "as set" if result.settings.shading != "auto" else "as decided automatically"
    sentences = [
        f"Shading was corrected by a smooth polynomial gain, {how}."
        if result.shading_corrected
        else f"Shading was not corrected, {how}."
    ]
    if result.surround_value is not None:
        value = ", ".join(f"{each:g}" for each in dict.fromkeys(result.surround_value))
        sentences.append(f"A surround of value {value} was left out.")
    elif result.has_zeros:
        sentences.append("The flat background was kept and classified.")
    if result.left_out:
        sentences.append(f"In all, {result.left_out:.1%} of the pixels were masked or had no data.")
    if np.allclose(result.gain, 1) and np.allclose(result.offset, 0):
        sentences.append("Values were not rescaled.")
    else:
        sentences.append(
            f"Values were brought to the model's scale by a gain and offset found on the {result.matched_on}."
        )
    if result.class_shift:
        sentences.append(f"The classes then followed the image by up to {result.class_shift:.2f} standard deviations.")
    return sentences


def _finish(result: Any) -> list[str]:
    settings = result.settings
    is_smoothed = settings.smoothing and result.model.is_spatial
    sentences = [
        f"Labels were smoothed over neighbouring pixels with strength {settings.smoothing:g}."
        if is_smoothed
        else "Each pixel was judged alone."
    ]
    if settings.min_size > 1:
        sentences.append(f"Patches of fewer than {settings.min_size} pixels joined the class around them.")
    return sentences
