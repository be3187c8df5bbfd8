import numpy as np
import pytest
from rasterio.crs import CRS
from rasterio.warp import transform

from napari_flock.io.image.geometry import Geometry, MapGrid, calibration, length_unit


def measure(epsg, affine, shape=(10, 10)):
    return Geometry(map=MapGrid(CRS.from_epsg(epsg).to_wkt(), affine, shape)).pixel_measure()


def test_a_lon_lat_grid_of_the_globe_adds_up_to_the_ellipsoid():
    areas, unit = measure(4326, (1, 0, -180, 0, -1, 90), (180, 360))
    assert unit == "ha"
    assert areas.sum() * 360 / 100 == pytest.approx(510_065_621.7, rel=1e-6)


@pytest.mark.parametrize(("epsg", "affine"), [(4326, (1e-3, 0, 10, 0, -1e-3, 60)), (3857, (30, 0, 1e6, 0, -30, 8.4e6))])
def test_areas_that_change_with_latitude_agree_with_an_equal_area_projection(epsg, affine):
    a, _, c, _, e, f = affine
    x, y = transform(epsg, 6933, [c, c + a], [f + 3 * e, f + 4 * e])
    assert measure(epsg, affine)[0][3] == pytest.approx(abs((x[1] - x[0]) * (y[1] - y[0])) / 1e4, rel=1e-6)


def test_a_pixel_across_the_date_line_is_as_large_as_any_other():
    across, elsewhere = (measure(4326, (0.1, 0, west, 0, -0.1, 5))[0] for west in (179.45, 0))
    np.testing.assert_allclose(across, elsewhere)


@pytest.mark.parametrize(("name", "expected"), [("Site grid", (0.01, "ha")), ("Arbitrary", (1, "pixels"))])
def test_a_local_grid_has_the_size_that_it_states(name, expected):
    grid = MapGrid(f'LOCAL_CS["{name}",UNIT["metre",1]]', (10, 0, 0, 0, -10, 0), (2, 2))
    assert Geometry(map=grid).pixel_measure() == expected


def test_projected_areas_follow_rotation_and_feet():
    assert measure(32632, (6, 8, 500_000, 8, -6, 0)) == (pytest.approx(0.01), "ha")
    assert measure(2264, (100, 0, 2e6, 0, -100, 6e5))[0] == pytest.approx(30.48006**2 / 1e4)


@pytest.mark.parametrize(
    ("geometry", "expected"),
    [
        (Geometry(), (1, "pixels")),
        (Geometry((2, 2)), (1, "pixels")),
        (Geometry(map=MapGrid(None, (5, 0, 0, 0, -5, 0), (2, 2))), (1, "pixels")),
        (Geometry((0.5, 0.5), "um"), (0.25, "µm2")),
        (Geometry((2, 0.5, 0.5), "µm"), (0.5, "µm3")),
        (Geometry((5, 2, 1), "mm"), (0.01, "mL")),
        (Geometry((10, 10), "m"), (0.01, "ha")),
    ],
)
def test_pixel_measure(geometry, expected):
    assert geometry.pixel_measure() == (pytest.approx(expected[0]), expected[1])


@pytest.mark.parametrize("text", ["µm", "μm", "um", "micron", "Microns", "micrometre", "\\u00B5m"])
def test_spellings_of_a_micrometre(text):
    assert length_unit(text) == "µm"


def test_axes_in_different_units_are_brought_to_one():
    assert calibration([2, 250, 250], ["µm", "nm", "nm"]).spacing == pytest.approx((2000, 250, 250))
    assert calibration([0, 1, 1], ["µm"] * 3) == Geometry()
