import pytest
from samples import scale, scale_case

import vkkit

# Markup, a formula, mathematics, a table's and a CSV's separators, and text beyond ASCII.
NAME = '=<b>a|b</b>,"$x_1^$" *é* [l](u) &amp;'
FAMILY = vkkit.Family(lambda draw, n, label: scale_case(draw, n), n=(1, 300), label=[NAME])


@pytest.fixture(scope="session")
def results():
    """One of each kind, from real dispatches."""
    kernel = scale(name=NAME)
    wrong = scale("src[i] * k", "i == 2 ? sqrt(-k) : src[i] * k", name=NAME)
    tunable = scale("x = 64", "x = WG", name=NAME)
    case = FAMILY.at(n=100)
    timing = vkkit.bench(kernel, case.work(flops=100), budget=0.01)
    return {
        "Report": vkkit.check(wrong, [case, FAMILY.at(n=1)]),
        "Hunt": vkkit.hunt(wrong, FAMILY, budget=2),
        "Timing": timing,
        "Comparison": vkkit.compare({"old": kernel, NAME: kernel, "wrong": wrong}, case, budget=0.05),
        "Tuning": vkkit.tune(tunable, case, {"WG": [32, 64, 0]}, budget=1, progress=False, resume=False),
        "Roofline": vkkit.roofline(timing),
    }


@pytest.fixture
def name():
    return NAME


@pytest.fixture(params=["Report", "Hunt", "Timing", "Comparison", "Tuning", "Roofline"])
def result(request, results):
    return results[request.param]
