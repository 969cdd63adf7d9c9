"""What the simulator reports, and the idioms on which it keeps quiet."""

import numpy as np
import pytest
from samples import EXTENSIONS, SCALES, buffers, kinds, passes, scale

import vkkit
from vkkit import Case

SUBGROUPS = "".join(
    f"#extension GL_KHR_shader_subgroup_{name} : require\n" for name in ("arithmetic", "shuffle", "clustered")
)
FIRST = 100  # the number of a body's first line


def kernel(*lines, declarations="", size=64, groups=1, **settings):
    """`t` is the local index and `i` the global one."""
    source = f"""#version 450{EXTENSIONS}{SUBGROUPS}layout(local_size_x = {size}) in;
    {buffers(dst="float")}
    shared float tile[{size}]; shared uint word; {declarations}
    void main() {{ uint t = gl_LocalInvocationID.x, i = gl_GlobalInvocationID.x;
    #line {FIRST}
    """
    return vkkit.Kernel(source=source + "\n".join(lines) + "\n}", groups=groups, **settings)


def check(shader, expected=None, subgroup_size=32):
    case = Case().expect(dst=np.ones(64) if expected is None else expected)
    return vkkit.check(shader, case, device=vkkit.device("sim", subgroup_size=subgroup_size))


FAULTS = {
    "a read past a buffer": (
        kernel("dst[t] = 1;", "float unused = dst[t + 64];"),
        ("out-of-bounds-read", 101, None, "invocation 0 of workgroup 0 reads dst[64], but the buffer has 64"),
    ),
    "a write before a buffer": (
        kernel("dst[t] = 1;", "if (t == 3) dst[t - 4] = 1;"),
        ("out-of-bounds-write", 101, None, "invocation 3 of workgroup 0 writes dst[-1]"),
    ),
    "a write past a shared array": (
        kernel("tile[t + 1] = 0;", "dst[t] = 1;"),
        ("out-of-bounds-write", 100, None, "invocation 63 of workgroup 0 writes tile[64]"),
    ),
    "an inner index that spills into the next row": (
        kernel("rows[0][t % 9] = 0;", "dst[t] = 1;", declarations="shared float rows[8][8];"),
        ("out-of-bounds-write", 100, None, "writes rows[0][8], but the index 8 is outside 0 to 7"),
    ),
    "a read past a local array": (
        kernel("float few[2] = float[](1, 1);", "float unused = few[t / 20];", "dst[t] = 1;"),
        ("out-of-bounds-read", 101, None, "invocation 40 of workgroup 0 reads few[2]"),
    ),
    "a read that no barrier keeps from a write": (
        kernel("tile[t] = 1;", "dst[t] = tile[63 - t];"),
        ("race", 101, 100, "reads tile[63], which invocation 63 of workgroup 0 writes at line 100"),
    ),
    "a write that no barrier keeps from a read": (
        kernel("tile[t] = 1; barrier();", "dst[t] = tile[t ^ 1];", "tile[t] = 2;"),
        ("race", 102, 101, "no barrier lies between them"),
    ),
    "two values written at once": (
        kernel("word = t;", "dst[t] = 1;"),
        ("race", 100, 100, "writes with another value"),
    ),
    "a race between workgroups, which a barrier does not order": (
        kernel("dst[i] = 1; barrier();", "float unused = dst[63 - i];", size=32, groups=2),
        ("race", 101, 100, "nothing orders workgroups"),
    ),
    "a subgroup barrier between subgroups": (
        kernel("tile[t] = 1; subgroupBarrier();", "dst[t] = tile[t ^ 32];"),
        ("race", 101, 100, "reads tile[32]"),
    ),
    "a plain read of what atomics change": (
        kernel("if (t == 0) word = 0; barrier();", "atomicAdd(word, 1);", "dst[t] = min(word, 1);"),
        ("race", 102, 101, "atomically changes"),
    ),
    "a variable that one branch leaves unset": (
        kernel("float x; if (t != 9) x = 1;", "float y = x * 1;", "dst[t] = t == 9 ? 1 + 0 * y : y;"),
        ("uninitialised", 101, 102, "x is read before it is written; invocation 9"),
    ),
    "an element of a local array that only some invocations set": (
        kernel("float few[2]; few[t % 2] = 1;", "dst[t] = few[0];"),
        ("uninitialised", 101, 101, "scalar 0 of few is read before it is written; invocation 1 "),
    ),
    "a branch on shared memory that nothing wrote": (
        kernel("float x = tile[t];", "if (x > 0) word = 1;", "dst[t] = 1;"),
        ("uninitialised", 100, 101, "then branches on it"),
    ),
    "a shuffle from an invocation that is not active": (
        kernel("float x = 1;", "if (t % 2 == 0) x += 0 * subgroupShuffleXor(x, 1);", "dst[t] = x;"),
        ("uninitialised", 101, 102, "invocation 1 of the subgroup, which is not active"),
    ),
    "a division by zero": (
        kernel("uint q = 5 / t;", "dst[t] = min(q + 7, 1) > 9 ? 1 : 1.0;"),
        ("undefined", 100, None, "5 / 0 is undefined: an integer is divided by zero"),
    ),
    "a barrier in a branch": (
        kernel("dst[t] = 1;", "if (t < 60) barrier();"),
        (
            "divergent-barrier",
            101,
            None,
            "invocation 60 of workgroup 0 does not reach this barrier, where 60",
        ),
    ),
    "a barrier in a loop of uneven length": (
        kernel("dst[t] = 1;", "for (uint c = t; c < 100; c += 64) barrier();"),
        ("divergent-barrier", 101, None, "invocation 36"),
    ),
    "an infinity that becomes a NaN": (
        kernel("float e = exp(2.0 * t);", "dst[t] = e / e;"),
        ("mismatch", 100, 101, "The first infinity arose at line 100, from Exp(90) in invocation 45"),
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_with_its_lines(name):
    shader, (kind, line, other_line, words) = FAULTS[name]
    finding = check(shader).findings[0]
    assert (finding.kind, finding.line, finding.other_line) == (kind, line, other_line)
    assert words in finding.message


IDIOMS = {
    "all write one value": kernel("word = 1;", "barrier(); dst[t] = word;"),
    "each reads the value that all wrote": kernel("word = 1;", "dst[t] = word;"),
    "a subgroup barrier within a subgroup": kernel("tile[t] = 1; subgroupBarrier(); dst[t] = tile[t ^ 1];"),
    "an unset value that is never used": kernel("float x, y = tile[t] + x;", "dst[t] = t < 64 ? 1 : y;"),
    "an unset value that is selected away": kernel("float x; dst[t] = mix(1.0, x, t > 99);"),
    "a vector that is set in part": kernel("vec4 v; v.x = 1; vec4 w = v * 1; dst[t] = w.x;"),
    "a shuffle whose stray result is dropped": kernel(
        "float x = subgroupShuffleXor(1.0, gl_SubgroupSize); dst[t] = t > 64 ? x : 1;"
    ),
    "atomics among themselves": kernel(
        "if (t == 0) word = 0; barrier(); atomicAdd(word, 1); barrier(); dst[t] = word / 64;"
    ),
    "whole workgroups that return before a barrier": kernel(
        "if (i >= 64) return; barrier(); dst[t] = 1;", groups=3
    ),
    "an infinity that does no harm": kernel("dst[t] = 1 - 1 / exp(100.0 + t);"),
    "a stray read with robust access": kernel("dst[t] = 1 + dst[t + 64];", robust=True),
}


@pytest.mark.parametrize("name", IDIOMS)
def test_a_benign_idiom_raises_no_alarm(name):
    passes(check(IDIOMS[name]))


def test_a_subgroup_barrier_orders_a_workgroup_that_is_no_whole_number_of_subgroups():
    shader = kernel("tile[t] = 1; subgroupBarrier(); dst[i] = tile[t / 32 * 32];", size=48, groups=3)
    passes(check(shader, np.ones(144)))


@pytest.mark.parametrize("size", [4, 8, 16, 32, 64, 128])
def test_every_subgroup_size(size):
    shader = kernel("dst[t] = subgroupInclusiveAdd(1.0) + 1000 * gl_NumSubgroups;", size=96)
    report = passes(check(shader, np.arange(96) % size + 1 + 1000 * -(-96 // size), size))
    assert (report.device.backend, report.device.subgroup_size) == ("sim", size)


@pytest.mark.parametrize("size", [0, 2, 48, 256, "32"])
def test_no_other_subgroup_size(size):
    with pytest.raises(vkkit.Error, match="one of 4, 8, 16, 32, 64, 128"):
        vkkit.device("sim", subgroup_size=size)


def test_a_fault_in_an_include_names_that_file(tmp_path):
    (tmp_path / "put.glsl").write_text("void put(uint t) {\n    dst[t + 1] = 1;\n}\n")
    shader = kernel("dst[t] = 1; put(t);", declarations='\n#include "put.glsl"\n', include_dirs=tmp_path)
    (finding,) = check(shader).findings
    assert (finding.file, finding.line) == (str(tmp_path / "put.glsl"), 2)
    assert finding.message.startswith("put.glsl:2: invocation 63")


def test_a_changed_input_is_marked_at_its_store():
    shader = scale("readonly", "").replace(
        source=scale("readonly", "").source.replace("* k;", "* k;\nif (i == 2) src[2] = 0;")
    )
    (finding,) = vkkit.check(shader, SCALES.at(n=5), device="sim").findings
    assert (finding.kind, finding.line) == ("input-changed", 9) and "by invocation 2" in finding.message


def test_an_endless_loop_is_a_timeout_with_its_line_and_the_next_run_works():
    endless = kernel("dst[t] = 1;", "while (t == 5) word = 0;")
    report = vkkit.check(endless, Case().expect(dst=np.ones(64)), device="sim", timeout=0.2)
    assert (kinds(report), report.findings[0].line) == ({"timeout"}, 101)
    assert "invocation 5" in report.findings[0].message
    passes(vkkit.check(scale(), SCALES.at(), device="sim"))


def test_what_is_not_supported_is_refused_by_name():
    with pytest.raises(vkkit.UnsupportedError, match="OpReadClockKHR"):
        check(
            kernel("dst[t] = clock2x32ARB().x;", declarations="\n#extension GL_ARB_shader_clock : require\n")
        )


def test_the_simulator_is_not_timed():
    with pytest.raises(vkkit.Error, match="real device"):
        vkkit.bench(scale(), SCALES.at(), device="sim")


def test_the_steps_of_a_chain_are_ordered_and_its_scratch_starts_unwritten():
    def chain(count):
        first = scale(threads=count).bind(dst="middle", k=1.0, n=count)
        return vkkit.Chain({"copy": first, "scale": scale().bind(src="middle")}, {"middle": vkkit.empty(100)})

    passes(vkkit.check(chain(100), SCALES.at(n=100), device="sim"))
    finding = vkkit.check(chain(99), SCALES.at(n=100), device="sim").findings[0]
    assert (
        finding.kind == "uninitialised" and "src[99] is read, but nothing has written it" in finding.message
    )


def test_4_bit_floats_which_lavapipe_lacks():
    shader = kernel(
        "if (t < 16) dst[t] = float(bitcastExtractfe2m1EXT(uint8_t(t << 3), 3));",
        "if (t < 16) dst[16 + t] = vec2(unpackFloat2xfe2m1EXT(uint8_t(t << 4 | 1))).y;",
        declarations="\n#extension GL_EXT_float_e2m1 : require\n",
    )
    magnitudes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    passes(check(shader, np.tile([*magnitudes, *-magnitudes], 2)))
