"""In a chain, every finding names its step."""

import logging
import pickle

import numpy as np
import pytest
from click.testing import CliRunner
from samples import SCALE, SCALES, buffers, passes, scale, shader

import vkkit
from vkkit.cli import main

N = 100
CASE = SCALES.at(n=N)
STORE = "dst[i] = src[i] * k;"


@pytest.fixture(params=["wgpu", "vulkan", "sim"])
def anywhere(request):
    return vkkit.device(request.param)


def chain(count=3, padding=0, **changed):
    """Steps s0, s1, ... with no files. The first doubles and the others copy, through t1, t2, ..."""
    tensors = ["src", *(f"t{number}" for number in range(1, count)), "dst"]
    steps = {
        f"s{number}": changed.get(f"s{number}", scale())
        .replace(threads=lambda a: a.n + padding)
        .bind(src=tensors[number], dst=tensors[number + 1], **({"k": 1.0} if number else {}))
        for number in range(count)
    }
    return vkkit.Chain(steps, dict.fromkeys(tensors[1:-1], lambda a: vkkit.empty(a.n + padding)))


def blame(report):
    return [(found.kind, found.step, found.tensor) for found in report.findings]


SHORT = scale("i < n", "i + 4 < n")
WRONG = scale(STORE, "dst[i] = src[i] * k + 1;")


@pytest.mark.parametrize("reader", [STORE, "dst[i] = src[i];", "dst[i] = isnan(src[i]) ? 77.0 : src[i];"])
def test_unwritten_scratch_is_blamed_on_the_step_that_left_it(anywhere, reader):
    report = vkkit.check(chain(4, s1=SHORT, s2=scale(STORE, reader)), CASE, device=anywhere)
    assert blame(report)[-2:] == [("unwritten", "s1", "t2"), ("mismatch", "s1", "dst")]
    left = report.findings[-2]
    assert left.figures == {"count": 4, "size": N, "index": (N - 4,)}
    assert left.message.startswith("step s1: t2: 4 of 100 elements were left unwritten")
    assert "step s2 uses" in left.message and left.sizes == {"n": N}
    assert (report.outputs["dst"].unwritten, report.outputs["dst"].wrong) == (0, 4)
    assert "never written" not in str(report)
    reads = [(f.kind, f.step, f.line, f.other_step, f.other_line) for f in report.findings[:-2]]
    assert reads == [("uninitialised", "s1", 8, "s2", 8)] * anywhere.abilities.observes


def test_run_and_hunt_blame_it_too(anywhere):
    with pytest.raises(vkkit.ShaderError, match="step s0: t1: 4 of 100") as error:
        vkkit.run(chain(s0=SHORT), CASE, device=anywhere)
    assert error.value.step == "s0"
    found = vkkit.hunt(chain(s1=SHORT), SCALES, device=anywhere, budget=3)
    assert blame(found) == [
        ("uninitialised", "s1", "t2"),
        ("unwritten", "s1", "t2"),
        ("mismatch", "s1", "dst"),
    ]


@pytest.mark.parametrize(("kind", "dtype"), [("uint", "u32"), ("uint8_t", "u8"), ("float16_t", "f16")])
def test_scratch_of_other_types(vulkan, kind, dtype):
    def copying(source, target, count):
        return shader(buffers(**{source: kind, target: kind}), f"if (i < {count}) {target}[i] = {source}[i];")

    values = np.arange(60, 71).astype(vkkit.empty(1, dtype).dtype.storage)  # among them, the fill's bytes
    steps = {"first": copying("x", "between", 10), "second": copying("between", "y", 11)}
    both = vkkit.Chain(steps, {"between": vkkit.empty(11, dtype)})
    report = vkkit.check(both, vkkit.Case(x=values).expect(y=values), device=vulkan)
    assert blame(report) == [("unwritten", "first", "between"), ("mismatch", "first", "y")]
    assert report.findings[0].figures["count"] == 1


def test_scratch_that_is_partly_used_is_no_finding(anywhere):
    passes(vkkit.check(chain(padding=9), CASE, device=anywhere))
    assert blame(vkkit.check(chain(padding=9, s0=WRONG), CASE, device=anywhere)) == [
        ("mismatch", "s2", "dst")
    ]


def test_nor_is_computing_on_padding(device):
    padded = {name: scale("i < n", "i < n + 9") for name in ("s1", "s2", "s3")}
    passes(vkkit.check(chain(7, 9, **padded), CASE, device=device))
    assert blame(vkkit.check(chain(7, 9, **padded, s0=WRONG), CASE, device=device)) == [
        ("mismatch", "s6", "dst")
    ]
    assert blame(vkkit.check(chain(7, 9, **padded, s4=SHORT), CASE, device=device))[0] == (
        "unwritten",
        "s4",
        "t5",
    )


def test_adding_to_scratch_that_nothing_has_cleared(anywhere):
    adding = vkkit.Kernel(source=SCALE.replace("writeonly", "").replace("dst[i] =", "dst[i] +="))
    report = vkkit.check(chain(s1=adding), CASE, device=anywhere)
    assert blame(report)[-2:] == [("unwritten", "s1", "t2"), ("mismatch", "s1", "dst")]
    assert {found.step for found in report.findings} == {"s1"} and "no earlier step" in str(report)


def test_steps_that_reach_scratch_by_address(vulkan):
    pointers = """#extension GL_EXT_buffer_reference : require
    layout(buffer_reference) buffer Floats { float at[]; };
    layout(push_constant) uniform Parameters { Floats source; Floats target; uint n; };"""
    copy = shader(pointers, "if (i < n) target.at[i] = source.at[i];", threads=8)
    names = ["x", "t1", "t2", "t3", "y"]
    steps = {f"s{i}": copy.bind(source=names[i], target=names[i + 1], n=7 if i == 1 else 8) for i in range(4)}
    copies = vkkit.Chain(steps, dict.fromkeys(names[1:-1], vkkit.empty(8)))
    left, _ = vkkit.check(copies, vkkit.Case(x=np.ones(8)).expect(y=np.ones(8)), device=vulkan).findings
    assert (left.step, left.tensor, left.figures["count"]) == (
        "s1",
        "t2",
        1,
    ) and "step s2 uses" in left.message


def test_two_steps_that_share_one_scratch_tensor(vulkan):
    def halves(first, second):
        steps = {"low": scale("i < n", first).bind(dst="t"), "high": scale("i < n", second).bind(dst="t")}
        both = vkkit.Chain(steps | {"copy": scale().bind(src="t", k=1.0)}, {"t": vkkit.empty(N)})
        return [(f.step, f.figures["count"]) for f in vkkit.check(both, CASE, device=vulkan).findings[:1]]

    assert halves("i < 50", "i >= 50 && i < n") == []
    assert halves("i < 48", "i >= 50 && i < n") == [("low", 2)]
    assert halves("i < 50", "i >= 50 && i < n - 3") == [("high", 3)]


def test_the_command_names_the_step(tmp_path):
    target = tmp_path / "short.py"
    imports = f"import runpy; names = runpy.run_path({__file__!r})"
    target.write_text(f"{imports}\npair = names['chain'](s1=names['SHORT']), names['CASE']")
    result = CliRunner().invoke(main, ["check", f"{target}:pair"])
    assert result.exit_code == 1 and "unwritten: step s1: t2: 4 of 100" in result.output


def test_an_output_that_is_really_unwritten(anywhere):
    report = vkkit.check(chain(s2=SHORT), CASE, device=anywhere)
    assert blame(report) == [("unwritten", "s2", "dst")] and report.outputs["dst"].unwritten == 4


def test_a_nan_names_the_first_step_that_made_one(anywhere):
    bad = scale(STORE, "dst[i] = i == 7 ? src[i] * 1e38 * 1e38 * (k - 1) : src[i];")
    (found,) = vkkit.check(chain(4, padding=3, s1=bad), CASE, device=anywhere).findings
    assert (found.kind, found.step, found.line) == (
        "mismatch",
        "s1",
        8 if anywhere.abilities.observes else None,
    )


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        (SCALE.replace(STORE, "{ dst[i] = src[i]; dst[n] = 1; }"), "out-of-bounds-write"),
        (SCALE.replace("src[i]", "src[i + 1]"), "out-of-bounds-read"),
    ],
)
def test_a_drivers_stray_access(vulkan, source, kind):
    step = "s1" if kind.endswith("write") else "s0"
    report = vkkit.check(chain(**{step: vkkit.Kernel(source=source)}), CASE, device=vulkan)
    assert {found.step for found in report.findings if found.kind == kind} == {step}


def test_a_changed_input(vulkan):
    spoiling = shader(buffers(src="float"), "if (i == 3) src[i] = 0;", threads=64)
    report = vkkit.check(vkkit.Chain({"sound": scale(), "spoil": spoiling}), CASE, device=vulkan)
    assert blame(report) == [("input-changed", "spoil", "src")]


def test_the_validation_layers_finding(vulkan):
    past = scale(STORE, "dst[i] = src[i] + (src[n + 500] == 123.0 ? 1.0 : 0.0);")
    report = vkkit.check(chain(s1=past), CASE, device=vulkan, validate=True)
    assert blame(report) == [("validation", "s1", None)]


def test_a_drivers_hang(vulkan):
    loops = "".join(f"for (uint {name} = 0; {name} < n * 600; {name}++) " for name in "abc")
    endless = scale(STORE, f"{{ float x = src[i]; {loops} x = sin(x) + a + b + c; dst[i] = x; }}")
    passes(vkkit.check(chain(), CASE, device=vulkan))
    (found,) = vkkit.check(chain(2, s1=endless), CASE, device=vulkan, timeout=3).findings
    assert (found.kind, found.step) == ("timeout", "s1") and found.message.startswith("step s1: ")


def test_the_compilers_messages(tmp_path):
    broken = chain(s1=scale(STORE, "dst[i] = oops;"))
    for call in (broken.compile, lambda: vkkit.check(broken, CASE)):
        with pytest.raises(vkkit.CompileError, match=r"^step s1: <source>:8: error") as error:
            call()
        assert {one.step for one in pickle.loads(pickle.dumps(error.value)).diagnostics} == {"s1"}
    warned = chain(s2=scale("#version 450", "#version 450\n#extension GL_no_such : enable"))
    assert [one.step for step in warned.compile(CASE).values() for one in step.warnings] == ["s2"]


def test_steps_are_saved_with_a_report(tmp_path):
    report = vkkit.check(chain(s0=SHORT), CASE, device="sim")
    report.save(tmp_path / "report.json")
    assert [
        (f.step, f.other_step, f.one_of_steps) for f in vkkit.read(tmp_path / "report.json").findings
    ] == [
        ("s0", "s1", True),
        ("s0", None, True),
        ("s0", None, True),
    ]


def test_the_debugger_names_steps_and_follows_a_value_back():
    debugger = vkkit.debug(chain(s1=scale(STORE, "dst[i] = src[n - 1 - i] + 1;")), CASE)
    trace, path = debugger.trace("dst", 5), []
    assert str(trace).startswith("step s2: invocation 5") and "from step s1 it read t2[5] = " in str(trace)
    while trace.reads:
        (read,) = trace.reads
        trace = debugger.trace(read.tensor, read.index, step=read.step)
        assert read.value == trace.assignments[trace.store].value
        path.append((trace.step, trace.writes[-1].step, trace.assignments[trace.store].variable, read.index))
    assert path == [("s1", "s1", "dst", (5,)), ("s0", "s0", "dst", (N - 6,))]
    assert [(one.step, one.bytes_written) for one in debugger.lines if one.line == 8] == [
        (step, 4 * N) for step in ("s0", "s1", "s2")
    ]
    assert str(debugger).count("src[n - 1 - i]") == 1


def test_a_trace_takes_a_tensor_as_one_step_left_it():
    steps = {
        "first": scale().bind(dst="t"),
        "use": scale().bind(src="t", k=1.0),
        "again": scale().bind(dst="t"),
    }
    debugger = vkkit.debug(vkkit.Chain(steps, {"t": vkkit.empty(N)}), CASE)
    assert [debugger.trace("t", 3, step).step for step in ("first", "use", None)] == [
        "first",
        "first",
        "again",
    ]
    with pytest.raises(vkkit.UsageError, match="no step 'last'"):
        debugger.trace("t", 3, "last")


def test_a_pass_runs_once_and_a_failure_a_fixed_number_of_times(vulkan, caplog):
    def runs(count, **changed):
        caplog.clear()
        with caplog.at_level(logging.DEBUG, "vkkit"):
            vkkit.check(chain(count, 9, **changed), CASE, device=vulkan)
        return sum(message.startswith("dispatch") for message in caplog.messages) / count

    assert runs(4) == 1
    assert runs(4, s2=SHORT) == runs(24, s17=SHORT) <= 6
    assert runs(4, s2=WRONG) == runs(24, s17=WRONG) <= 4
