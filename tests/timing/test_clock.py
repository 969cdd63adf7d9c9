import pytest

from vkkit.runtime.stopwatch import stopwatch
from vkkit.timing import clock


class Governor:
    """The probe's time falls by one level for each quarter of a second of load."""

    def __init__(self, *levels):
        self.levels, self.seconds = levels, 0.0

    def take(self, burst):
        level = self.levels[min(int(self.seconds / 0.25), len(self.levels) - 1)]
        self.seconds += (burst + 3) * level / 1e6
        return level

    def climb(self, fastest):
        return clock.climb(self.take, fastest, lambda: self.seconds)


@pytest.mark.parametrize("fastest", [0, 100], ids=["a new device", "a known one"])
def test_a_plateau_on_the_way_up_is_not_taken_for_the_top(fastest):
    assert Governor(460, 430, 260, 160, 100).climb(fastest) == 100


def test_a_device_that_is_awake_costs_one_probe():
    governor = Governor(101)
    assert governor.climb(100) == 101
    assert governor.seconds < 0.001


def test_a_speed_that_is_out_of_reach_is_given_up():
    governor = Governor(130)
    assert governor.climb(100) == 130
    assert governor.seconds < 0.6


def test_the_probe_runs_and_its_time_is_remembered(device):
    with stopwatch([], device, timeout=30) as watch:
        plan = clock.probe_plan(watch.device)
        probe = clock.ClockProbe(watch, plan)
        probe.wake()
        assert clock.ClockProbe(watch, plan).fastest == probe.fastest > 0
