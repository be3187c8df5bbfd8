import numpy as np
import pytest

from napari_flock.errors import InputError
from napari_flock.plugin.layers.masks import MaskChoice
from napari_flock.plugin.layers.outlines import Outlines
from napari_flock.plugin.layers.sources import LayerState, read_layers

BOX = np.array([[4.5, 9.5], [4.5, 19.5], [14.5, 19.5], [14.5, 9.5]])


def boxed(shape):
    mask = np.zeros(shape, bool)
    mask[..., 5:15, 10:20] = True
    return mask


def counted(image, mask, window=None, **options):
    source = read_layers([LayerState.of(image)])
    state = Outlines.of(mask) if hasattr(mask, "shape_type") else LayerState.of(mask)
    return source.record.masked(MaskChoice(state, **options).on(source, [])).read(window)[1]


def test_shapes_are_placed_through_both_transforms(viewer_model):
    image = viewer_model.add_image(np.ones((30, 40)), scale=(2, 3), translate=(100, 50))
    shapes = viewer_model.add_shapes((BOX * (2, 3) + (100, 50)) / 4, shape_type="polygon", scale=(4, 4))
    np.testing.assert_array_equal(counted(image, shapes), boxed((30, 40)))
    np.testing.assert_array_equal(counted(image, shapes, exclude=True), ~boxed((30, 40)))
    window = (slice(3, 28, 2), slice(11, 40, 3))
    np.testing.assert_array_equal(counted(image, shapes, window), boxed((30, 40))[window])


def test_masks_in_another_unit_lie_where_napari_shows_them(viewer_model):
    image = viewer_model.add_image(np.ones((30, 40)), scale=(500, 500), units="um")
    shapes = viewer_model.add_shapes(BOX / 2, shape_type="polygon", units="mm")
    labels = viewer_model.add_labels(boxed((30, 40)), scale=(0.5, 0.5), units="mm")
    np.testing.assert_array_equal(counted(image, shapes), boxed((30, 40)))
    np.testing.assert_array_equal(counted(image, labels), boxed((30, 40)))


def test_an_ellipse_is_round(viewer_model):
    image = viewer_model.add_image(np.ones((100, 100)))
    shapes = viewer_model.add_shapes([[50, 50], [20, 40]], shape_type="ellipse")
    assert counted(image, shapes).sum() == pytest.approx(np.pi * 20 * 40, rel=0.01)


def test_shapes_on_one_slice_go_through_all_and_on_several_keep_to_their_own(viewer_model):
    image = viewer_model.add_image(np.ones((20, 30, 40)))
    shapes = viewer_model.add_shapes(np.insert(BOX, 0, 7, axis=1), shape_type="rectangle")
    np.testing.assert_array_equal(counted(image, shapes), boxed((20, 30, 40)))
    shapes.add_rectangles(np.insert(BOX, 0, 9, axis=1))
    assert np.flatnonzero(counted(image, shapes).any(axis=(1, 2))).tolist() == [7, 9]


def test_lines_alone_are_no_mask(viewer_model):
    with pytest.raises(InputError, match="Draw a rectangle"):
        counted(viewer_model.add_image(np.ones((30, 40))), viewer_model.add_shapes(BOX[:2], shape_type="line"))


def test_labels_painted_on_one_channel_count_for_the_pixel(viewer_model):
    image, labels = viewer_model.add_image(np.ones((4, 30, 40))), np.zeros((4, 30, 40), np.uint8)
    labels[2] = boxed((30, 40))
    np.testing.assert_array_equal(counted(image, viewer_model.add_labels(labels)), boxed((30, 40)))


def test_a_mask_without_a_position_is_taken_pixel_for_pixel_in_every_frame(viewer_model):
    image = viewer_model.add_image(np.ones((3, 30, 40)), scale=(1, 10, 10), axis_labels=("t", "y", "x"))
    np.testing.assert_array_equal(counted(image, viewer_model.add_labels(boxed((30, 40)))), boxed((3, 30, 40)))


def test_chosen_labels_of_a_coarser_mask_are_left_out(viewer_model):
    image = viewer_model.add_image(np.ones((30, 40)), scale=(10, 10))
    scl = np.random.default_rng(0).integers(0, 11, (15, 20))
    expected = ~np.isin(scl, (3, 8)).repeat(2, 0).repeat(2, 1)
    mask = viewer_model.add_labels(scl, scale=(20, 20))
    np.testing.assert_array_equal(counted(image, mask, exclude=True, values=(3, 8)), expected)


def test_a_mask_that_covers_other_ground_is_refused(viewer_model):
    image = viewer_model.add_image(np.ones((30, 40)))
    with pytest.raises(InputError, match="does not cover"):
        counted(image, viewer_model.add_labels(np.ones((15, 20), np.uint8)))


def test_a_georeferenced_mask_is_placed_by_its_file(viewer_model, geotiff):
    (image,) = viewer_model.open(geotiff("scene.tif", np.ones((30, 40, 1), np.uint16)))
    clouds = np.random.default_rng(0).integers(0, 2, (15, 20, 1), np.uint8)
    (mask,) = viewer_model.open(geotiff("clouds.tif", clouds, metres=20), layer_type="labels")
    np.testing.assert_array_equal(counted(image, mask), clouds[..., 0].repeat(2, 0).repeat(2, 1))
    (elsewhere,) = viewer_model.open(geotiff("other.tif", clouds, metres=20, east=600000), layer_type="labels")
    with pytest.raises(InputError, match="does not touch"):
        counted(image, elsewhere)
