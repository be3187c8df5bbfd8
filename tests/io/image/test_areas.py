import numpy as np
import pytest
import rasterio
from pyproj import CRS, Geod, Transformer
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

import napari_flock as flock
from napari_flock.io.image.geometry import Geometry, MapGrid
from napari_flock.pixels.apply.table import repainted


def hectares(crs, grid, top, left, bottom, right):
    """Return the geodesic area within the outline of a block of pixels."""
    corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom), (left, top)])
    columns, rows = np.concatenate([np.linspace(corners[n], corners[n + 1], 500) for n in range(4)]).T
    outline = Transformer.from_crs(crs, 4326, always_xy=True).transform(
        *rasterio.transform.xy(grid, rows, columns, offset="ul")
    )
    return abs(Geod(ellps="WGS84").polygon_area_perimeter(*outline)[0]) / 1e4


@pytest.mark.parametrize(
    ("crs", "grid"),
    [
        ("EPSG:3034", (4000, 0, 2.5e6, 0, -4000, 4.5e6)),
        ("EPSG:3413", (8000, 0, -1e6, 0, -8000, 1e6)),  # With the pole in it.
        ("EPSG:32660", (3000, 0, 5e5, 0, -3000, 7e6)),  # Far out of its zone, and across the date line.
        ("EPSG:3857", (3000, 4000, 0, 4000, -3000, 8e6)),
        ("EPSG:4326", (0.04, 0.03, 0, 0.03, -0.04, 50)),
        ("EPSG:4807", (0.01, 0, 0, 0, -0.01, 55)),  # In grads.
        ("EPSG:3034", (0.02, 0, 4e6, 0, -0.02, 2.7e6)),
    ],
)
def test_each_class_has_its_area_on_the_ground(crs, grid):
    image = np.zeros((600, 700), np.uint8)
    image[:200, :300] = 100
    record = flock.ImageRecord(image, "YX", geometry=Geometry(map=MapGrid(CRS(crs).to_wkt(), grid, image.shape)))
    table, grid = flock.classify(record, n_clusters=2, background="keep").table, rasterio.Affine(*grid)
    whole, part = hectares(crs, grid, 0, 0, 600, 700), hectares(crs, grid, 0, 0, 200, 300)
    np.testing.assert_allclose(table["area_ha"], [whole - part, part], rtol=2e-4)
    painted = repainted(table, record, tuple(np.mgrid[500:600, 650:700].reshape(2, -1)), 1, 2)
    assert painted["area_ha"][1] == pytest.approx(part + hectares(crs, grid, 500, 650, 600, 700), rel=2e-4)


@pytest.mark.parametrize("crs", ["+proj=ortho +R=6371000", "+proj=moll +R=6371000"])
def test_a_map_may_reach_off_the_globe(crs):
    areas = MapGrid(CRS(crs).to_wkt(), (4e4, 0, -2.002e7, 0, -4e4, 2.002e7), (1001, 1001)).areas
    found = np.broadcast_to(areas if np.isscalar(areas) else areas.within(*[np.arange(1001)] * 2), (1001, 1001))
    assert np.isfinite(found).all()
    assert found[500, 500] == pytest.approx(16e8, rel=1e-3)


@pytest.mark.parametrize(("epsg", "grid"), [(32632, (1, 0, 0, 0, 1, 0)), (4326, (30, 0, 5e5, 0, -30, 5e6))])
def test_a_grid_that_its_crs_cannot_place_has_no_size(epsg, grid):
    assert Geometry(map=MapGrid(CRS(epsg).to_wkt(), grid, (9, 9))).pixel_measure() == (1, "pixels")


TERMS = [1.0] + [0.0] * 19
CAMERA = RPC(0, 100, 50, 0.1, TERMS, TERMS[::-1], 4, 4, 10, 0.1, TERMS, TERMS[::-1], 4, 4)
POINTS = [GroundControlPoint(0, 0, 5, 6), GroundControlPoint(8, 8, 7, 3)]


@pytest.mark.parametrize(
    "place",
    [
        {"crs": "+proj=eqearth +datum=WGS84", "transform": rasterio.Affine(30, 0, 0, 0, -30, 0)},
        {"crs": "+proj=eqearth +datum=WGS84", "gcps": POINTS},
        {"crs": rasterio.CRS(), "gcps": POINTS},
        {"rpcs": CAMERA},
        {"rpcs": CAMERA, "crs": "EPSG:32632", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 5e6)},
    ],
)
@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_labels_keep_every_kind_of_place(tmp_path, place):
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 8, 8, 1, dtype="uint8", **place) as dataset:
        dataset.write(np.ones((1, 8, 8), np.uint8))
    flock.write_labels(tmp_path / "b.tif", np.ones((8, 8), np.uint8), flock.read_image(tmp_path / "a.tif"))
    with rasterio.open(tmp_path / "a.tif") as a, rasterio.open(tmp_path / "b.tif") as b:
        assert (b.crs, b.transform, b.tags(ns="RPC"), b.gcps[1]) == (a.crs, a.transform, a.tags(ns="RPC"), a.gcps[1])
        assert [(each.row, each.x) for each in b.gcps[0]] == [(each.row, each.x) for each in a.gcps[0]]
