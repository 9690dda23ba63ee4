"""The NumPy side of the conversions. tests/geometry checks the same code under JAX."""

import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.boxes import box_corners, le90_boxes


@given(st.integers(0, 1000))
def test_the_box_around_any_four_points_is_shapelys_far_from_the_origin(seed):
    quads = np.random.default_rng(seed).uniform(0, 50, (20, 4, 2))
    boxes, points = le90_boxes(quads + 1e6), shapely.multipoints(quads)
    assert (boxes[:, 2] >= boxes[:, 3]).all() and ((-np.pi / 2 <= boxes[:, 4]) & (boxes[:, 4] < np.pi / 2)).all()
    np.testing.assert_allclose(boxes[:, 2] * boxes[:, 3], shapely.area(shapely.oriented_envelope(points)), atol=1e-6)
    assert shapely.covers(shapely.buffer(shapely.polygons(box_corners(boxes) - 1e6), 1e-6), points).all()


def test_upright_rectangles_get_exact_angles_from_any_corner():
    wide = np.array([(1.0, 2), (11, 2), (11, 6), (1, 6)])
    for quad, wanted in ((wide, (6, 4, 10, 4, 0)), (wide[:, ::-1], (4, 6, 10, 4, -np.pi / 2))):
        orders = np.stack([np.roll(quad[::way], first, axis=0) for way in (1, -1) for first in range(4)])
        np.testing.assert_allclose(le90_boxes(orders), [wanted] * 8, atol=1e-12)
    assert le90_boxes(np.zeros((0, 4, 2))).shape == (0, 5)
