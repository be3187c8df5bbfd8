import uuid

import numpy as np
import pytest
import tifffile

from napari_flock import Annotator, FlockError
from napari_flock.annotation.folder.channel_files import group_channel_files, looks_split_by_channel

WELLS = [f"{row}{column:02}" for row in "BCD" for column in (2, 3)]


def files(template):
    """Return each well's three files."""
    stains, guid = ("DAPI", "FITC", "TRITC"), lambda *key: str(uuid.uuid5(uuid.NAMESPACE_OID, str(key))).upper()
    return [[template.format(w=w, c=c + 1, d=c, s=stains[c], g=guid(w, c)) for c in range(3)] for w in WELLS]


def joined(images, pattern=None, more=()):
    paths = sorted([*(path for image in images for path in image), *more])
    return [[paths[file] for file in image] for image in group_channel_files(paths, pattern).images]


@pytest.mark.parametrize(
    "template",
    [
        "Plate_{w}_s1_w{c}.TIF",
        "Plate_{w}_s1_w{c}{g}.tif",
        "{w}_w{c}{s}_s1_t1.TIF",
        "{w}f01p01-ch{c}sk1fk1fl1.tiff",
        "Screen_0001_{w}f00d{d}.TIF",
        "P_{w}_T0001F001L01A0{c}Z01C0{c}.tif",
        "{w}(fld 1 wv {s} - {s}).tif",
        "{w}_{s}.png",
    ],
)
def test_known_namings(template):
    images = files(template)
    assert joined(images) == images
    assert looks_split_by_channel(sorted(path for image in images for path in image))


def test_previews_and_wells_of_row_c_are_no_channels():
    images = files("P_{w}_w{c}{g}.tif")
    assert joined(images, more=[path for image in files("P_{w}_w{c}_thumb{g}.tif") for path in image]) == images
    singles = [[f"P_{well}_s1.tif"] for well in WELLS]
    assert joined(singles) == singles


@pytest.mark.parametrize(
    ("template", "pattern"),
    [
        ("a_{w}_stain{c}.tif", "*_{channel}.tif"),
        ("a_{w}_stain{c}.tif", "*_{CHANNEL}"),
        ("{s}/plate/{w}.tif", "{channel}/*"),
        ("plate/{s}-{w}.tif", "{channel}-*.tif"),
        ("{w}_band{c}_{g}.tif", "*_band{channel}_*"),
        ("{g}_{w}_{s}.tif", "*_{well}_{channel}.tif"),
        ("{w}x{c}y1.tif", r"x(?P<channel>\d)"),
    ],
)
def test_given_patterns(template, pattern):
    assert sorted(joined(files(template), pattern)) == sorted(files(template))


def test_a_pattern_is_remembered_and_one_that_joins_nothing_is_said(tmp_path):
    for well in range(3):
        for channel in ("b10", "b9", "nuc"):
            tifffile.imwrite(tmp_path / f"{well}_{channel}.tif", np.full((9, 9), well + len(channel), "u2"))
    with pytest.raises(FlockError, match="field named channel"):
        Annotator(tmp_path, join_channels="{well}_*")
    for how, said in ((True, "known naming"), ("*-{channel}.png", "*-{channel}.png")):
        with Annotator(tmp_path, join_channels=how) as annotator:
            assert len(annotator.paths) == 9
            assert annotator.notes()[0].startswith("No files were joined")
            assert said in annotator.notes()[0]
    for how, n_channels in (("*_b{channel}.tif", 2), ("*_{channel}.tif", 3), (None, 3)):
        with Annotator(tmp_path, features="classic", join_channels=how) as annotator:
            annotator.index()
            assert (annotator.n_indexed, annotator.parts.index.source.extractor.scale.n_channels) == (3, n_channels)
            assert annotator.catalogue.listing.channel_files["0_b9.tif"][:2] == ("0_b9.tif", "0_b10.tif")
