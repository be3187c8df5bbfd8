import pytest

from napari_flock.errors import InputError
from napari_flock.io.image.axes import guess_roles
from napari_flock.plugin.layers.axes import letters_of


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((200, 300), "YX"),
        ((8, 8), "YX"),
        ((200, 300, 6), "YXC"),
        ((6, 200, 300), "CYX"),
        ((180, 200, 220), "ZYX"),
        ((1, 200, 300), "ZYX"),
        ((40, 2, 200, 300), "ZCYX"),
        ((3, 12, 200, 300), "CZYX"),
        ((30, 40, 200, 300), "TZYX"),
        ((2, 3, 40, 200, 300), "TCZYX"),
        ((5, 40, 3, 200, 300), "TZCYX"),
        ((1, 5, 1, 200, 300), "TCZYX"),
        ((1, 1, 10, 200, 300), "TCZYX"),
        ((1, 1, 1, 200, 300), "TCZYX"),
    ],
)
def test_roles_are_guessed_from_the_shape(shape, axes):
    assert letters_of(guess_roles(shape, [None] * len(shape))) == axes


def test_known_roles_win_and_a_channel_has_no_channels():
    assert letters_of(guess_roles((5, 200, 300), ["time", None, None])) == "TYX"
    assert letters_of(guess_roles((5, 200, 300), [None] * 3, is_one_channel=True)) == "ZYX"


@pytest.mark.parametrize("roles", [("channel", "channel", "space"), ("time", "channel"), ("space",) * 4])
def test_impossible_roles_are_refused(roles):
    with pytest.raises(InputError, match="Under Axes"):
        letters_of(roles)
