import fnmatch
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_flock.errors import InputError
from napari_flock.workflows.inputs.pairing import pair
from napari_flock.workflows.inputs.patterns import PathMatch, expand

NAMES = ["a", "ab", "A_b.tif", "a_a_a.TIF", "b[1].tif", "b?.tif", "é_水.tif", "a" * 200]


def make(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("names")
    make(folder, [*NAMES, ".hidden.tif"])
    return folder


@settings(max_examples=200)
@given(st.lists(st.sampled_from(["*", "a", "b", "_", ".tif", "[1]", "?", "é", "\\d", "("]), max_size=6).map("".join))
def test_a_pattern_matches_what_fnmatch_would_with_only_stars_special(folder, text):
    pattern = f"{text}*" if text.strip("*") else "*"
    plain = pattern.replace("[", "[[]").replace("?", "[?]")
    matches = expand(folder / pattern)
    assert {match.path.name for match in matches} == {
        name for name in NAMES if fnmatch.fnmatchcase(name.lower(), plain)
    }
    for match in matches:
        literals = [part for at, part in enumerate(pattern.split("*")) if part or at in (0, pattern.count("*"))]
        assert "".join(a + b for a, b in zip(literals, (*match.captures, ""), strict=True)) == match.path.name.lower()


@settings(max_examples=200)
@given(st.text(st.sampled_from("*/.a~{}\0\n水") | st.characters(), max_size=12).filter(lambda text: ".." not in text))
def test_any_text_is_matched_or_refused_with_a_message(folder, text):
    try:
        matches = expand(f"{folder}/{text}")
    except InputError:
        assert "\0" in text
    else:
        assert all(match.path.exists() for match in matches)


def test_many_stars_do_not_backtrack_and_long_patterns_are_refused(folder):
    assert expand(folder / ("*a" * 100 + "b")) == []
    assert expand(folder / ("x" * 300) / "*") == []
    with pytest.raises(InputError, match="at most 4,096"):
        expand("*a" * 3000)


def test_any_depth_survives_a_loop_of_links(tmp_path):
    make(tmp_path, ["a/b/10.tif", "a/2.tif", ".git/3.tif"])
    (tmp_path / "a" / "b" / "up").symlink_to(tmp_path)
    assert [match.captures for match in expand(tmp_path / "**" / "**" / "*.tif")] == [("2",), ("10",)]


LAYOUTS = [
    ("{0}_T1.nii", "{0}_mask.nii", "*_T1.nii", "*_mask.nii"),
    ("t1/{0}.nii", "masks/{0}.nii", "t1/*.nii", "masks/*.nii"),
    ("t1/{0}.nii", "masks/{0}.nii.gz", "t1/*", "masks/*"),
    ("{0}_T1.nii", "{0}_mask_v2.nii", "*_T1*", "*mask*"),
    ("{0}/t1.nii", "{0}/mask.nii", "*/t1.nii", "*/mask.nii"),
    ("image_{0}.tif", "mask_{0}.tif", "image_*.tif", "mask_*.tif"),
    ("sub-{0}/anat/sub-{0}_T1w.nii", "masks/sub-{0}_mask.nii", "sub-*/anat/*_T1w.nii", "masks/sub-*_mask.nii"),
    ("sub-{0}/ses-1/sub-{0}_ses-1_T1w.nii", "sub-{0}/ses-1/mask.nii", "*/*/*_T1w.nii", "sub-*/ses-*/mask.nii"),
    ("sub-{0}/ses-1/sub-{0}_ses-1_T1w.nii", "m/sub-{0}_ses-1_mask.nii", "*/*/*_T1w.nii", "m/sub-*_ses-*_mask.nii"),
    ("sub-{0}_ses-1_T1w.nii", "sub-{0}_mask.nii", "*_T1w.nii", "sub-*_mask.nii"),
    ("sub-1_ses-{0}_T1w.nii", "sub-1_ses-{0}_mask.nii", "*_T1w.nii", "sub-*_ses-*_mask.nii"),
    ("sub-1/ses-{0}/t1.nii", "sub-1/ses-{0}/mask.nii", "sub-1/*/t1.nii", "sub-*/ses-*/mask.nii"),
]


@pytest.mark.parametrize("missing", ["1", "2", "10"])
@pytest.mark.parametrize("expanded_by_the_shell", [False, True])
@pytest.mark.parametrize(("image", "mask", "images", "masks"), LAYOUTS)
def test_each_image_gets_its_own_mask_and_never_a_neighbours(
    tmp_path, image, mask, images, masks, expanded_by_the_shell, missing
):
    keys = ["1", "2", "10", "21"]
    make(tmp_path, [image.format(key) for key in keys] + [mask.format(key) for key in keys if key != missing])
    found = [PathMatch(match.path) if expanded_by_the_shell else match for match in expand(tmp_path / images)]
    expected = [[] if key == missing else [tmp_path / mask.format(key)] for key in keys]
    assert pair(found, expand(tmp_path / masks)) == expected


def test_subject_and_session_numbers_are_not_confused(tmp_path):
    keys = [f"sub-{subject}/ses-{session}" for subject in "12" for session in "12"]
    make(tmp_path, [f"{key}/mask.nii" for key in keys if key != "sub-1/ses-2"])
    pairs = pair([PathMatch(tmp_path / key / "t1.nii") for key in keys], expand(tmp_path / "sub-*/ses-*/mask.nii"))
    assert [[path.parent.relative_to(tmp_path) for path in paths] for paths in pairs] == [
        [] if key == "sub-1/ses-2" else [Path(key)] for key in keys
    ]


def test_bare_numbers_in_two_places_keep_their_order(tmp_path):
    make(tmp_path, ["1/1/mask.nii", "2/1/mask.nii", "2/2/mask.nii"])
    images = [PathMatch(tmp_path / key / "t1.nii") for key in ("1/1", "1/2", "2/1", "2/2")]
    pairs = pair(images, expand(tmp_path / "*/*/mask.nii"))
    assert pairs == [[] if at == 1 else [image.path.with_name("mask.nii")] for at, image in enumerate(images)]


@pytest.mark.parametrize("expanded_by_the_shell", [False, True])
@pytest.mark.parametrize(
    ("pairs", "strays"),
    [
        ({"day1/A_img": "day1/A_mask", "day2/A_img": "day2/A_mask"}, []),
        ({"day1/A_img": "day1/A_mask", "day2/A_img": None}, []),
        ({"treated/A_img": None, "treated/B_img": "treated/B_mask"}, ["old/A_mask"]),
        ({"day2/A_img": None}, ["day1/A_mask"]),
        ({"A_img": "A_mask", "later/A_img": None}, []),
        ({"images/A_img": "masks/A_mask", "images/B_img": "masks/B_mask"}, []),
        ({"images/ctrl/A_img": "masks/ctrl/A_mask", "images/drug/A_img": None}, []),
        ({"images/ctrl/A_img": None, "images/drug/A_img": None}, ["masks/A_mask"]),
        ({"images/ctrl/A_img": None, "images/drug/B_img": None}, ["masks/drug/A_mask"]),
        ({f"sub-{n}/anat/sub-{n}_img": f"derivatives/bet/sub-{n}/anat/sub-{n}_mask" for n in (1, 2)}, []),
        ({f"sub-1/ses-{n}/sub-1_img": "derivatives/sub-1/sub-1_mask" for n in (1, 2)}, []),
    ],
)
def test_no_pair_crosses_folders_by_a_guess(tmp_path, pairs, strays, expanded_by_the_shell):
    make(tmp_path, [f"{name}.tif" for name in (*pairs, *pairs.values(), *strays) if name])
    images = [PathMatch(match.path) if expanded_by_the_shell else match for match in expand(tmp_path / "**/*_img.tif")]
    found = dict(zip((image.path for image in images), pair(images, expand(tmp_path / "**/*_mask.tif")), strict=True))
    assert found == {
        tmp_path / f"{image}.tif": [tmp_path / f"{mask}.tif"] * bool(mask) for image, mask in pairs.items()
    }


def test_folders_alone_can_say_whose_a_mask_is(tmp_path):
    make(tmp_path, ["ann/t1.nii", "ann/mask.nii", "bob/t1.nii"])
    assert pair(expand(tmp_path / "**/t1.nii"), expand(tmp_path / "**/mask.nii")) == [[tmp_path / "ann/mask.nii"], []]
