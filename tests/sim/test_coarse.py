"""The worst conforming device does conform: its errors reach those that Vulkan states, and no further."""

import numpy as np
import pytest

from vkkit.runtime.sim.coarse import INEXACT, Coarse


def ulps(count):
    return lambda exact, *given: count(*given) * np.spacing(np.abs(exact).astype("f4")).astype("f8")


STATED = {
    "FDiv": (np.divide, [(-9, 9), (0.1, 9)], ulps(lambda x, y: 2.5)),
    "Exp": (np.exp, [(-80, 80)], ulps(lambda x: 3 + 2 * np.abs(x))),
    "Exp2": (np.exp2, [(-80, 80)], ulps(lambda x: 3 + 2 * np.abs(x))),
    "Log": (np.log, [(2.1, 1e6)], ulps(lambda x: 3)),
    "Log2": (np.log2, [(0.5, 2)], lambda exact, x: 2.0**-21),
    "InverseSqrt": (lambda x: x**-0.5, [(1e-3, 1e3)], ulps(lambda x: 2)),
    "Sin": (np.sin, [(-3.14, 3.14)], lambda exact, x: 2.0**-11),
    "Cos": (np.cos, [(-3.14, 3.14)], lambda exact, x: 2.0**-11),
    "Atan": (np.arctan, [(-9, 9)], ulps(lambda x: 4096)),
    "Atan2": (np.arctan2, [(-9, 9), (-9, 9)], ulps(lambda y, x: 4096)),
}


@pytest.mark.parametrize("name", STATED)
def test_the_two_signs_reach_both_ends_of_the_stated_error(name):
    function, ranges, allowed = STATED[name]
    rng = np.random.default_rng(0)
    given = [rng.uniform(low, high, 4096).astype("f4") for low, high in ranges]
    wide = [values.astype("f8") for values in given]
    exact = function(*wide)
    one, other = ((INEXACT[name](Coarse(sign), *given) - exact) / allowed(exact, *wide) for sign in (1, -1))
    assert 0.95 < np.abs([one, other]).max() <= 1
    assert (one * other < 0).all()
