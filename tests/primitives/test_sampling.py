import numpy as np
import pytest

from npuc.errors import InputError
from npuc.ir import DType
from npuc.primitives import Scale, Store
from npuc.primitives.sampling import Resample


def last_pixel_from(top, left):
    op, taps = Resample(0, 1, Scale.of(1.0), Store.whole(DType.INT8)), np.array([[0, 1]], np.int32)
    image = np.arange(9, dtype=np.int8).reshape(1, 3, 3, 1)
    return op.evaluate([image, np.array([top], np.int32), taps, np.array([left], np.int32), taps]).item()


@pytest.mark.parametrize("corner", [(2, 0), (0, 2), (-1, 0), (0, -1)])
def test_taps_beyond_the_image_are_refused_as_in_the_c_runtime(corner):
    assert last_pixel_from(1, 1) == 8
    with pytest.raises(InputError, match="damaged"):
        last_pixel_from(*corner)
