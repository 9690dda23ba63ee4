import io

import numpy as np
import pytest
from PIL import Image

from jaxrot.inference.png import encode_png


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (50, 33)])
def test_pillow_reads_the_same_pixels_back(shape):
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    data = encode_png(Image.fromarray(pixels))
    Image.open(io.BytesIO(data)).verify()
    np.testing.assert_array_equal(Image.open(io.BytesIO(data)), pixels)
