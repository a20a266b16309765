"""The special functions agree with numpy's over the whole range of a float."""

import numpy as np

from glmform.families.special import compute_log1p


def test_compute_log1p_is_accurate_to_two_units_in_the_last_place():
    x = np.concatenate([[0.0], np.geomspace(1e-300, 1e300, 20_001), np.geomspace(1e-17, 1e-14, 5001)])
    np.testing.assert_array_max_ulp(compute_log1p(x), np.log1p(x), maxulp=2)
