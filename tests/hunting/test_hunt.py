import numpy as np
import pytest
from click.testing import CliRunner
from hunting.faults import PAIRS
from hunting.faults.pair import head
from hunting.faults.sound import SOUND
from samples import SCALES, buffers, kinds, passes, scale, scale_case, shader

import vkkit
from vkkit import Case, Family
from vkkit.cli.commands.hunt import command as hunt_command
from vkkit.hunting.cases import CaseKey, RunPlace
from vkkit.hunting.log import Log

WRONG_AT_300 = scale("* k", "* (i == 300 ? 1 : k)")


class Enough(Exception):
    pass


def first_cases(count, cpu, **options):
    """The sizes and first values of the cases that a hunt makes."""
    made = []

    def make(draw, n):
        case = scale_case(draw, n)
        made.append((n, float(case.arguments["src"][0])))
        return case

    def progress(share, stage):
        if len(made) >= count:
            raise Enough

    with pytest.raises(Enough):
        vkkit.hunt(scale(), Family(make, n=(1, 10_000)), device=cpu, budget=60, progress=progress, **options)
    return made[:count]


def test_the_seed_decides_the_cases_and_their_order(cpu):
    first = first_cases(50, cpu, seed=3)
    assert first == first_cases(50, cpu, seed=3) != first_cases(50, cpu, seed=4)
    assert {1, 2, 65, 10_000} <= {n for n, _ in first}


def test_a_pass_says_what_was_tried_and_what_was_not(cpu):
    hurried = passes(vkkit.hunt(scale(), SCALES, device=cpu, budget=1e-6))
    assert "n: 2 values from 1 to 131" in hurried.tried and "n above 131" in hurried.not_tried
    assert "for lack of time" in repr(hurried)
    found = passes(vkkit.hunt(scale(), [SCALES.at(n=n) for n in (1, 2, 3, 70)], device=cpu, budget=60))
    assert "on the simulator at subgroup size 8, 32, 64 and 128" in repr(found)
    assert "on the validation layer" in repr(found)
    fixed, accesses = sorted(found.not_tried)
    assert fixed == "other sizes and values, which only a Family can make"
    assert accesses.startswith("the validation layer's checks of each access")
    assert repr(found).splitlines()[0].endswith(", 2 things not tried")
    assert (found.reproduction, found.test, found.case) == (None, None, None)
    with pytest.raises(vkkit.Error, match="no case to save"):
        found.save_case("unused")


def test_choices_subgroup_sizes_and_values_that_were_left_out_are_named(cpu):
    hurried = vkkit.hunt(scale(), Family(scale_case, n=list(range(1, 20))), device=cpu, budget=1e-6)
    assert any(line.startswith("n=") and line.endswith(" more") for line in hurried.not_tried)

    def own_values(draw, n):
        return vkkit.Case(src=np.ones(n), n=n, k=2.0).expect(dst=np.full(n, 2.0))

    votes = scale("if (i < n)", "if (subgroupAny(true) && i < n)")
    votes = votes.replace(
        source=votes.source.replace("\n", "\n#extension GL_KHR_shader_subgroup_vote : require\n", 1)
    )
    found = passes(vkkit.hunt(votes, Family(own_values, n=[1, 1 << 20]), device=cpu, budget=4))
    assert "awkward values, since the family takes none of its values from `draw`" in found.not_tried
    assert any(line.startswith("subgroup size 4") and "16" in line for line in found.not_tried)
    assert not any(line.startswith("values") for line in found.tried)


def test_sizes_that_only_the_driver_ran_are_named():
    log, domains = Log(), {"n": (1, 1000)}
    for n, backend in ((1000, "vulkan"), (10, "sim")):
        device = vkkit.device(backend)
        log.ran(
            CaseKey({"n": n}, 0), RunPlace(device), vkkit.check(scale(), SCALES.at(n=n), device=device).worst
        )
    (line,) = log.not_tried(domains)
    assert line.startswith("on the simulator") and line.endswith("n above 10")


def test_sizes_that_no_machine_holds_are_left_and_named(cpu):
    found = passes(vkkit.hunt(scale(), Family(scale_case, n=[1, 1 << 40]), device=cpu, budget=3))
    assert any(f"too large for memory, such as n={1 << 40}" in line for line in found.not_tried)


def test_the_pasted_test_fails_until_the_fault_is_mended(cpu):
    found = vkkit.hunt(WRONG_AT_300, SCALES, device=cpu, budget=60)
    assert (found.sizes, found.findings[0].line) == ({"n": 301}, 8)
    names = {"vkkit": vkkit, "kernel": WRONG_AT_300, "family": SCALES}
    exec(found.test, names)
    with pytest.raises(AssertionError, match="at index 300"):
        names["test_source_mismatch"]()
    names["kernel"] = scale()
    names["test_source_mismatch"]()


def test_fixed_cases_are_simulated_too(cpu):
    stray = scale("if (i < n)", "float unused = src[i]; if (i < n)")
    found = vkkit.hunt(stray, [SCALES.at(n=64), SCALES.at(n=65)], device=cpu)
    assert kinds(found) == {"out-of-bounds-read"} and "cases[1]" in found.reproduction


def test_the_simulator_alone_finds_an_endless_loop():
    pair = PAIRS["loop_that_never_ends"]
    found = vkkit.hunt(pair.kernel(faulty=True), Family(pair.family.make, n=(1, 2)), device="sim")
    assert (kinds(found), found.sizes) == ({"timeout"}, {"n": 2})
    assert {found.findings[0].line} == pair.lines


def test_what_the_simulator_refuses_is_hunted_on_the_driver_and_said(cpu):
    clocked = scale("layout(local", "#extension GL_ARB_shader_clock : require\nlayout(local")
    clocked = clocked.replace(
        source=clocked.source.replace("uint i =", "uvec2 now = clock2x32ARB(); uint i =")
    )
    found = passes(vkkit.hunt(clocked, SCALES, device=cpu, budget=1))
    assert any("the simulator" in line and "OpReadClockKHR" in line for line in found.not_tried)


def test_what_the_driver_refuses_is_hunted_on_the_simulator(cpu):
    found = vkkit.hunt(WRONG_AT_300.replace(subgroup_size=64), SCALES, device=cpu, budget=60)
    assert (found.sizes, found.subgroup_size) == ({"n": 301}, 64)


def test_a_profile_warns_and_fails_only_when_asked(cpu):
    wide = scale("local_size_x = 64", "local_size_x = 256")
    found = passes(vkkit.hunt(wide, SCALES, device=cpu, budget=0.2, limits=["amd", "apple"]))
    assert found.warnings == (
        "<source> needs 256 invocations in a workgroup; Vulkan 1.2's minimum allows 128",
    )
    for limits in ("vulkan", "all"):
        found = vkkit.hunt(wide, SCALES, device=cpu, limits=limits)
        assert kinds(found) == {"limit"} and "limits=[" in found.reproduction


def test_a_conversion_that_needs_a_rounding_mode_is_warned_of(cpu):
    def make(draw, n):
        x = draw(n, "f32", 1, 2)
        return Case(src=x, n=n).expect(dst=x.astype(np.float16)).within(ulp=0)

    body = "if (i < src.length()) dst[i] = float16_t(src[i]);"
    narrow = shader(buffers(src="float", dst="float16_t"), body, threads=lambda a: a.n)
    cases = [Family(make, n=[64]).at()]
    (warning,) = passes(vkkit.hunt(narrow, cases, device="sim")).warnings
    assert "converts to f16 with no rounding mode" in warning
    assert not passes(vkkit.hunt(narrow.replace(float_controls="rte16"), cases, device="sim")).warnings
    assert kinds(vkkit.hunt(narrow.replace(float_controls="rtz16"), cases, device="sim")) == {"mismatch"}


@pytest.mark.parametrize(
    ("offset", "top", "warns"),
    [("4 * i", 1 << 31, True), ("4 * i", 1 << 20, False), ("4ul * i", 1 << 31, False)],
)
def test_an_offset_that_will_wrap_past_4_gib_is_foreseen(offset, top, warns):
    declarations = """#extension GL_EXT_buffer_reference : require
    layout(buffer_reference, buffer_reference_align = 4) buffer Float { float value; };
    layout(push_constant) uniform Push { uint64_t from, to; uint n; float k; };"""
    body = f"if (i < n) Float(to + {offset}).value = k * Float(from + {offset}).value;"
    kernel = shader(declarations, body, threads=lambda a: a.n)
    kernel = kernel.bind({"from": lambda a: a.src.address}, to=lambda a: a.dst.address)
    found = passes(vkkit.hunt(kernel, Family(scale_case, n=[300, 3000, top]), device="sim", budget=2))
    assert any("wrap when the largest tensor passes about 4 GiB" in line for line in found.warnings) == warns


def test_results_that_vary_within_the_tolerance_are_warned_of(cpu):
    declarations = "#extension GL_ARB_shader_clock : require\n" + buffers(dst="float")
    jittery = shader(declarations, "dst[i] = 1 + (clock2x32ARB().x >> 6 & 63) * 1e-7;")
    found = passes(vkkit.hunt(jittery, Case().expect(dst=np.ones(4096)), device=cpu, budget=60))
    assert any("vary from run to run" in line for line in found.warnings)


@pytest.mark.parametrize("name", ["soft_max", "layer_norm", "serial_sum", "softplus"])
def test_rounding_on_awkward_values_is_no_finding(name):
    pair = SOUND[name]
    sizes = {"n": [500]} if "n" in pair.family.sizes else {"rows": [2], "columns": [3, 16, 70]}
    passes(vkkit.hunt(pair.kernel(False), Family(pair.family.make, **sizes), device="sim", budget=2))


def test_an_output_of_which_half_is_all_but_zero_is_no_finding():
    pair = SOUND["softplus"]
    family = Family(pair.family.make, n=[13])
    passes(vkkit.hunt(pair.kernel(False), family, device="sim", seed=2, budget=0.1))


def test_a_push_block_with_one_member_more_is_an_error_before_any_dispatch(cpu):
    longer = vkkit.Kernel(
        source="#version 450\n"
        + head("uint n; uint stride; float k;", src="float", dst="float")
        + "void main() { uint i = gl_GlobalInvocationID.x; if (i < n) dst[i] = k * src[i * stride]; }"
    )
    with pytest.raises(vkkit.Error, match="stride"):
        vkkit.hunt(longer, SCALES, device=cpu)


def test_an_error_in_the_family_names_the_case(cpu):
    def make(draw, n):
        assert n != 65
        return scale_case(draw, n)

    with pytest.raises(AssertionError) as caught:
        vkkit.hunt(scale(), Family(make, n=(1, 100)), device=cpu, budget=60)
    assert caught.value.__notes__ == ["hunt was making family.at(n=65, seed=0)"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"budget": 0}, "budget must be a positive"),
        ({"budget": float("inf")}, "finite"),
        ({"budget": float("nan")}, "positive"),
        ({"seed": -1}, "seed"),
        ({"timeout": "1"}, "timeout"),
        ({"limits": "voodoo"}, "There is: all, vulkan, amd"),
        ({"family": None}, "give a Case, a list of them or a Family"),
        ({"family": Case(src=np.ones(1), n=1, k=1.0)}, "nothing to compare"),
    ],
)
def test_a_wrong_call(options, words):
    with pytest.raises(vkkit.Error, match=words):
        vkkit.hunt(scale(), **{"family": SCALES, "device": "sim", **options})


LONG_LOOP = """float x = src[0];
    for (uint a = 0; a < TURNS; a++) for (uint b = 0; b < TURNS; b++) x = sin(x);
    if (i < n) dst[i] = x == 7 ? 0 : src[i] * k;"""


def slow_where(condition):
    turns = {"TURNS": lambda a: 30_000 if condition(a.device) else 1}
    slow = scale("if (i < n) dst[i] = src[i] * k;", LONG_LOOP, defines=turns)
    return slow.replace(groups=lambda a: 60_000 if a.TURNS > 1 and a.device.abilities.driver else 16)


def test_a_hunt_whose_driver_finished_nothing_is_inconclusive(cpu, monkeypatch, tmp_path):
    monkeypatch.setattr("vkkit.hunting.timeouts._DRIVER_MIN_SECONDS", 0.01)
    kernel, family = slow_where(lambda device: device.abilities.driver), Family(scale_case, n=(1, 1000))
    found = vkkit.hunt(kernel, family, device=cpu, budget=0.01)
    found.save(tmp_path / "hunt.json")
    for one in (found, vkkit.read(tmp_path / "hunt.json")):
        assert one.inconclusive and not one.ok and not one and not one.findings
        with pytest.raises(AssertionError, match=r"^INCONCLUSIVE .* every run on the driver timed out"):
            vkkit.testing.assert_ok(one)
    assert not passes(vkkit.hunt(kernel, family, device="sim", budget=0.01)).inconclusive

    monkeypatch.setattr("vkkit.cli.targets.load_target", lambda name: kernel)
    monkeypatch.setattr(vkkit, "hunt", lambda *arguments, **options: found)
    done = CliRunner().invoke(hunt_command, ["slow", "--save-case", str(tmp_path / "case")])
    assert done.exit_code == 2 and done.stdout.startswith("INCONCLUSIVE") and not (tmp_path / "case").exists()


def test_a_hunt_in_which_no_run_finished_is_inconclusive(cpu, monkeypatch):
    monkeypatch.setattr("vkkit.hunting.timeouts._SIMULATOR_MIN_SECONDS", 0.01)
    kernel = slow_where(lambda device: True).replace(subgroup_size=128)  # which the driver refuses
    found = vkkit.hunt(kernel, Family(scale_case, n=(1, 1000)), device=cpu, budget=1e-6)
    assert (found.inconclusive, found.runs) == (True, 0) and "every run timed out" in repr(found), found


@pytest.mark.parametrize(("required", "named"), [(8, 8), (lambda a: a.device.subgroup_size // 4, 32)])
def test_the_reproduction_runs_at_the_subgroup_size_that_failed(required, named):
    kernel = scale("* k", "+ k", subgroup_size=required)
    found = vkkit.hunt(kernel, SCALES.at(n=5), device="sim")
    assert found.subgroup_size == 8 and f"subgroup_size={named})" in found.reproduction
    again = eval(found.reproduction, {"vkkit": vkkit, "kernel": kernel, "case": found.case})
    assert not again.ok and again.cases[0].device.subgroup_size == 8


def test_tiny_results_are_not_put_down_to_rounding_where_nothing_cancels():
    found = vkkit.hunt(scale("* k", "* (abs(src[i]) < 1e-9 ? 0 : k)"), SCALES, device="sim", budget=30)
    assert kinds(found) == {"mismatch"} and found.edge


@pytest.mark.parametrize("size", [0, 4])
def test_a_hunt_that_compared_no_value_says_so(size):
    def make(draw, n):
        return Case(src=draw(size), n=size, k=0.0).expect(dst=np.full(size, np.nan))

    found = vkkit.hunt(scale("* k", "* k / k"), Family(make, n=(1, 9)), device="sim", budget=0.01)
    assert "no value was checked" in found.warnings[0] and ", 1 warning" in repr(found).splitlines()[0]


def test_a_matrix_shape_that_a_card_lacks_exceeds_its_profile():
    pair = PAIRS["matrix_loaded_too_early"]
    kernel = pair.kernel(faulty=False).replace(constants={0: 32})
    found = vkkit.hunt(kernel, pair.family.at(rows=8, k=8), device="sim", limits="amd", budget=0.1)
    assert (
        "matrices of 8x8x8 f16 into f32; AMD Radeon RX 9070 XT allows 16x16x16" in found.findings[0].message
    )


def test_a_hunt_warns_once_of_a_missing_acquire_however_small_the_output():
    pair = PAIRS["handed_over_without_coherent"]
    sound = pair.kernel(faulty=False)
    kernel = sound.replace(source=sound.source.replace("1); memoryBarrierBuffer();", "1);"))
    found = vkkit.hunt(kernel, [pair.family.at(n=n) for n in (100, 200)], device="sim", budget=5)
    assert found.ok and sum("GLSL does not ask for one" in text for text in found.warnings) == 1


def test_a_hunt_simulates_a_workgroup_that_is_too_small_for_the_usual_subgroups():
    pair = PAIRS["matrix_loaded_too_early"]
    kernel = pair.kernel(faulty=True).replace(constants={0: 8})
    found = vkkit.hunt(kernel, pair.family, device="sim", budget=0.01)
    assert "race" in kinds(found) and found.subgroup_size == 8
