"""Each fault is found from its family alone, and no sound kernel is blamed.

A hunt ends at its first failure, so the ample budget costs nothing and spares a busy machine a miss.
benchmarks/hunts.py holds the same kernels to the default budget.
"""

import re
from collections import Counter

import pytest
from hunting.faults import PAIRS, TWINS
from hunting.library import LIBRARY
from samples import kinds

import vkkit

SLOW = {"too_many_workgroups", "more_rows_than_the_fold"}  # their kinds have quicker examples


@pytest.mark.parametrize("name", sorted(PAIRS.keys() - SLOW))
def test_a_fault_is_found_shrunk_and_reproduced(cpu, name):
    pair = PAIRS[name]
    kernel, hangs = pair.kernel(faulty=True), pair.kinds == "timeout"
    found = vkkit.hunt(
        kernel, pair.family, device=cpu, budget=10 if hangs else 60, timeout=1 if hangs else None
    )
    assert kinds(found) & set(pair.kinds.split()), found
    assert pair.lines <= {line for one in found.findings for line in (one.line, one.other_line)}, found
    assert pair.says in repr(found)
    if not hangs:
        assert pair.smallest.items() <= found.sizes.items()
        line = found.reproduction.replace("device='vulkan'", "device=cpu")
        assert kinds(
            eval(line, {"vkkit": vkkit, "kernel": kernel, "family": pair.family, "cpu": cpu})
        ) & kinds(found)


def runs_by_place(hunt):
    """Read from the line that the user sees, such as "runs: 2 on the simulator ...; 3 on the driver"."""
    counts = re.findall(r"([\d,]+) on the (simulator|driver|validation layer)", hunt.tried[0])
    return Counter({place: int(count.replace(",", "")) for count, place in counts})


def assert_clean_after_trying(hunt):
    """However slow the machine, a hunt runs its first cases on the simulator and on the driver."""
    vkkit.testing.assert_ok(hunt)
    runs = runs_by_place(hunt)
    assert hunt.runs == runs.total() >= 2, hunt
    assert runs["driver"] and runs["simulator"], hunt
    assert hunt.outputs and all(output.size for output in hunt.outputs.values()), hunt


@pytest.mark.parametrize("name", TWINS)
def test_a_sound_kernel_is_not_blamed(cpu, name):
    pair = TWINS[name]
    assert_clean_after_trying(vkkit.hunt(pair.kernel(faulty=False), pair.family, device=cpu, budget=0.4))


@pytest.mark.parametrize("name", LIBRARY)
def test_the_library_hunts_clean(cpu, name):
    assert_clean_after_trying(vkkit.hunt(LIBRARY[name], device=cpu, budget=0.3))
