"""Each setting of pixel classification, defined once for the widget, the command line and saved models.

A field's metadata holds its ``title`` and ``help``; ``choices``, or ``least`` and ``most``; and whether it
is ``advanced``. This module imports nothing heavy, so that ``--help`` stays quick.
"""

from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from napari_flock.errors import InputError

MOST_CLASSES = 64  # Over three times the default pool, and it leaves most of uint8 for painted classes.
LARGEST_CODE = 2**16 - 1  # Of a taught class. Labels are uint8 where the codes allow it, and else uint16.


def _setting(default: Any, title: str, text: str, **rules: Any) -> Any:
    return field(default=default, metadata={"title": title, "help": text, "advanced": False, **rules})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings that `classify` and `PixelModel.fit` take as keywords."""

    n_clusters: int | None = _setting(
        None, "Classes", "The number of classes. Left out, it is chosen from the image.", least=1, most=MOST_CLASSES
    )
    classes_by: str = _setting(
        "values",
        "Classes by",
        "What the pixels of a found class have in common: their own values, or the texture of a patch of some 30 "
        "pixels around them, as with brick, grass and gravel. Examples always use both.",
        choices=("values", "texture"),
    )
    background: str = _setting(
        "auto",
        "Surround",
        "What to do with a fill of one value, such as zero, around the picture. Auto leaves out the surround of a "
        "skull-stripped brain, a scene or a slide, and keeps a dark fluorescence background as a class. Exclude "
        "leaves out the zeros even then.",
        choices=("auto", "exclude", "keep"),
    )
    smoothing: float = _setting(
        1.0,
        "Smoothing",
        "How strongly a pixel follows its neighbours. Raise it for noisy images; 0 judges each pixel alone.",
        least=0.0,
        most=10.0,
        advanced=True,
    )
    shading: str = _setting(
        "auto",
        "Correct shading",
        "Correct an MRI bias field or uneven illumination. Auto does so where it makes the classes clearly tighter.",
        choices=("auto", "on", "off"),
        advanced=True,
    )
    min_size: int = _setting(
        0,
        "Smallest patch",
        "Specks of fewer pixels than this join the class around them. 0 keeps them all.",
        least=0,
        most=1000,
        advanced=True,
    )
    scaling: str = _setting(
        "auto",
        "Intensity scale",
        "How a model meets other images and frames. Per-image finds each one's gain and offset against the classes, "
        "so that exposure, bit depth, haze and bleaching do not count. Fixed takes values as they are, for "
        "calibrated data. Auto is per-image, but leaves alone images that differ only in what they show.",
        choices=("auto", "per-image", "fixed"),
        advanced=True,
    )
    deep_features: str = _setting(
        "auto",
        "Use DINOv2",
        "Whether examples are also learned from what the network DINOv2 sees, which is downloaded once (88 MB). Auto "
        "does so for planes of up to four channels, and goes on without it when offline. On refuses to go on without.",
        choices=("auto", "on", "off"),
        advanced=True,
    )
    max_clusters: int = _setting(
        20,
        "Most classes",
        "The size of the pool of centroids from which the swarm chooses, and so the largest count that it can find.",
        least=2,
        most=MOST_CLASSES,
        advanced=True,
    )
    validity: str = _setting(
        "auto",
        "Validity index",
        "How partitions are compared. Auto fits class shapes and looks at neighbouring pixels; the others are "
        "the indices of Omran's thesis, with nearest-centre classes.",
        choices=("auto", "turi", "dunn", "s_dbw"),
        advanced=True,
    )
    optimizer: str = _setting(
        "pso",
        "Optimizer",
        "What searches the pool: a particle swarm, a swarm whose ring neighbourhood grows (lbest), a genetic "
        "algorithm, or random search.",
        choices=("pso", "pso-lbest", "ga", "random"),
        advanced=True,
    )
    swarm_size: int = _setting(
        20,
        "Swarm size",
        "The number of particles. More search the pool more widely, and take longer.",
        least=2,
        most=1000,
        advanced=True,
    )
    random_state: int = _setting(
        0, "Seed", "The same image, settings and seed give the same classes.", least=0, most=2**31 - 1, advanced=True
    )

    def __post_init__(self) -> None:
        """Check each value against its rules, and store numbers as plain Python ones."""
        for setting in fields(self):
            value, rules = getattr(self, setting.name), setting.metadata
            if "choices" in rules:
                if value not in rules["choices"]:
                    raise InputError(f"{setting.name} is {value!r}; choose from {', '.join(rules['choices'])}.")
            elif value is not None or setting.default is not None:
                plain = type(rules["least"])
                if not (
                    isinstance(value, Integral if plain is int else Real) and rules["least"] <= value <= rules["most"]
                ):
                    noun = "whole number" if plain is int else "number"
                    raise InputError(
                        f"{setting.name} is {value!r}; it must be a {noun} from {rules['least']} to {rules['most']}."
                    )
                object.__setattr__(self, setting.name, plain(value))
