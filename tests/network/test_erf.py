import numpy as np
import scipy.special

from workbench.network.erf import erf


def test_erf_agrees_with_scipy():
    magnitudes = np.concatenate([np.geomspace(1e-30, 1e30, 5000), np.linspace(0, 6, 100_000), [np.inf, np.nan]])
    x = np.stack([magnitudes, -magnitudes]).astype(np.float32).T
    np.testing.assert_allclose(erf(x), scipy.special.erf(x.astype(float)), rtol=4e-7)
    assert erf(x).dtype == np.float32 and erf(np.array(0.5, np.float32)).shape == ()
