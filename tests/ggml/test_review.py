"""`vkkit ggml diff` and `hunt`, and cases from recordings: nothing that changed may pass unchecked."""

import json
import sys

import pytest
from ggml.lookalike import git
from ggml.test_command import QUICK, ggml

import vkkit

RELU = "max(x, 0.0)"
REVERSED = "gl_NumWorkGroups.x - 1 - gl_WorkGroupID.x"
ALSO_REVERSED = "gl_NumWorkGroups.x - (gl_WorkGroupID.x + 1)"
PROGRAM = """
import json, sys, numpy as np, vkkit
kernel = vkkit.ggml.Checkout(sys.argv[1]).kernel("reverse_i32")
for _ in range(2):
    x = np.random.default_rng().permutation(8).astype(np.int32)
    case = vkkit.Case(data_a=x, data_d=np.full(8, -1, np.int32))
    vkkit.run(kernel.replace(groups=8).replace(**json.loads(sys.argv[2])), case, device="vulkan")
"""
OWN = """
import vkkit

def make(draw, n):
    x = draw(n, "i32")
    return vkkit.Case(data_a=x).expect(data_d=x[::-1])

def add_ops(checkout):
    set_up = lambda kernel, device: kernel.replace(groups=lambda a: a.data_a.size)
    return checkout.with_op("reverse_*", vkkit.Family(make, n=(1, 9)), set_up, typical={"n": 7})
"""


def diff(checkout, *more):
    """The exit status, and each row by its name."""
    done = ggml("diff", checkout, "--json", *QUICK, *more)
    return done.exit_code, {row["variant"]: row for row in json.loads(done.stdout)["variants"]}


def commit(checkout):
    git(checkout.path, "add", checkout.shaders.parent)
    git(checkout.path, "commit", "-m", "Prepare")


@pytest.fixture(scope="module")
def recordings(pristine, tmp_path_factory):
    """Of three builds of a host: the old, a sound one, and one whose grid is too small."""
    folder = tmp_path_factory.mktemp("builds")
    for name, settings in {"old": {}, "sound": {"optimize": True}, "wrong": {"groups": 7}}.items():
        vkkit.record(
            [sys.executable, "-c", PROGRAM, str(pristine.path), json.dumps(settings)],
            folder / f"{name}.vkrec",
        )
    return lambda name: folder / f"{name}.vkrec"


def test_the_table_has_every_changed_variant(checkout, edit, tmp_path):
    assert ggml("diff", checkout).stdout == "no variant differs from HEAD\n"
    edit("unary.comp", RELU, "x > 0.0 ? x : 0.0")
    done = ggml("diff", checkout, "--save", tmp_path / "pr.md", "--save", tmp_path / "pr.json", *QUICK)
    assert (done.exit_code, done.stdout.strip()) == (0, (tmp_path / "pr.md").read_text().strip())
    assert "| working tree" in done.stdout
    assert vkkit.read(tmp_path / "pr.json").rows[0]["sizes"]["variant"] == "relu_f32"
    edit("reverse.comp", "- 1 -", "- 2 -")
    saved = [word for suffix in ("md", "csv", "svg") for word in ("--save", tmp_path / f"pr.{suffix}")]
    assert ggml("diff", checkout, *saved, *QUICK).exit_code == 2
    assert "| reverse_i32 | UNCHECKED |" in (tmp_path / "pr.md").read_text()
    assert "reverse_i32,UNCHECKED" in (tmp_path / "pr.csv").read_text()


def test_a_fault_away_from_the_timed_size(checkout, edit):
    edit("unary.comp", "i < ne)", "i < min(ne, 262144))")
    done = ggml("diff", checkout, "relu_f32", *QUICK)
    assert (done.exit_code, "n=262145" in done.stdout, "only at relu_f32" in done.stdout) == (1, True, True)


def test_a_variant_that_the_revision_lacks(checkout, edit):
    edit("unary.comp", "float leaky(", "float unknown(")
    git(checkout.path, "rm", "--cached", checkout.shaders / "ramp.comp")
    git(checkout.path, "add", checkout.shaders / "unary.comp")
    git(checkout.path, "commit", "-m", "Have neither a ramp nor a leaky ReLU")
    edit("unary.comp", "float unknown(", "float leaky(")
    status, rows = diff(checkout)
    assert (status, list(rows)) == (0, ["arange_f32", "fill_f32", "leaky_relu_f32"])


FUSED = """#define BIAS 1.0
float relu(float x) {
    if (param1 == 7.0) {
        x += BIAS;
    }
    return max(x, 0.0);
}"""


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("x += BIAS", "x -= BIAS", "changed, and not run in full by any case: unary.comp:10"),
        ("BIAS 1.0", "BIAS 2.0", "changed, and not run in full by any case: unary.comp:10"),
        ("== 7.0", "== 8.0", "changed, and not run in full by any case: unary.comp:9"),
        ("    if (param1 == 7.0) {\n        x += BIAS;\n    }\n", "", "removed, and not run in full"),
        ("    return max(x, 0.0)", "\n    return max(0.0, x)", ""),
    ],
)
def test_a_changed_line_must_run(checkout, edit, old, new, reason):
    edit("unary.comp", "float relu(float x) { return max(x, 0.0); }", FUSED)
    commit(checkout)
    edit("unary.comp", old, new)
    status, rows = diff(checkout, "relu_f32")
    assert (status, rows["relu_f32"]["reason"][: len(reason) or None]) == (2 if reason else 0, reason)


def test_the_simulator_fails_a_changed_line_that_the_driver_passes(checkout, edit):
    edit("unary.comp", "return max(x, 0.0);", "float y; return y == 1e30 ? x : max(x, 0.0);")
    status, rows = diff(checkout, "relu_f32")
    assert (status, rows["relu_f32"]["findings"][0]["kind"]) == (1, "uninitialised")
    assert rows["relu_f32"]["median_us"] > 0


def test_a_suite_tries_zero(checkout, edit):
    edit("unary.comp", RELU, f"x == 0.0 ? 1.0 : {RELU}")
    done = ggml("check", checkout, "relu_f32")
    assert (done.exit_code, "edge=sparse" in done.stdout) == (1, True)


def test_a_change_to_the_host_needs_two_builds(checkout, recordings):
    host = checkout.shaders.parent / "ggml-vulkan.cpp"
    host.write_text("const int groups = 8;")
    commit(checkout)
    host.write_text("const int groups = 7;")
    status, rows = diff(checkout)
    assert (status, "--against-recording" in rows["host: ggml-vulkan.cpp"]["reason"]) == (2, True)
    for build, expected in {"old": 2, "sound": 0, "wrong": 1}.items():
        status, rows = diff(
            checkout, "--recording", recordings(build), "--against-recording", recordings("old")
        )
        assert (status, len(rows)) == (expected, 1)


def test_the_old_revision_stands_in_on_recorded_cases(checkout, edit, recordings):
    edit("reverse.comp", REVERSED, ALSO_REVERSED)
    done = ggml("diff", checkout, "--recording", recordings("old"), *QUICK)
    assert (done.exit_code, "| PASS | the old revision's result | 1 |" in done.stdout) == (0, True)
    assert "dispatch=0" in done.stdout
    edit("reverse.comp", ALSO_REVERSED, "gl_WorkGroupID.x")
    assert diff(checkout, "--recording", recordings("old"))[0] == 1
    edit("reverse.comp", "local_size_x = 1", "local_size_x = 2")
    status, rows = diff(checkout, "--recording", recordings("old"))
    assert (status, "another interface" in rows["reverse_i32"]["reason"]) == (2, True)


def test_check_says_that_a_recorded_result_stands_in(pristine, recordings):
    done = ggml("check", pristine, "reverse_i32", "--recording", recordings("old"))
    assert (done.exit_code, "only the recorded result" in done.stdout) == (0, True)


def test_an_op_of_ones_own(checkout, edit, tmp_path):
    (own := tmp_path / "own.py").write_text(OWN)
    edit("reverse.comp", REVERSED, ALSO_REVERSED)
    status, rows = diff(checkout, "--own", own)
    assert (status, rows["reverse_i32"]["basis"]) == (0, ["a reference"])
    edit("reverse.comp", ALSO_REVERSED, "0")
    assert ggml("check", checkout, "reverse_i32", "--own", own).exit_code == 1
    own.write_text("")
    assert "must define add_ops" in ggml("list", checkout, "--own", own).stderr


def test_a_hunt_takes_each_vendors_own_dispatch(checkout, edit):
    name = "mul_mat_vec_q4_k_f32_f32_subgroup"
    assert vkkit.hunt(checkout.op(name), limits="amd", budget=1).findings == []
    edit("mul_mat_vec.comp", "row] = sum;", "row] = BLOCK_SIZE == 256 ? 0.0 : sum;")
    done = ggml("hunt", checkout, name, "--vendor", "amd", "--budget", 1)
    assert (done.exit_code, "kernel.for_vendor('amd')" in done.stdout) == (1, True)


def test_a_hunt_over_what_changed_leaves_nothing_out(checkout, edit):
    assert ggml("hunt", checkout).stdout == "no variant differs from HEAD\n"
    edit("reverse.comp", REVERSED, ALSO_REVERSED)
    edit("unary.comp", RELU, "max(0.0, x)")
    done = ggml("hunt", checkout, "--budget", 0.5, "--json")
    rows = json.loads(done.stdout)["variants"]
    assert (done.exit_code, [row["status"] for row in rows]) == (2, ["PASS", "UNCHECKED"])


def test_a_comparison_names_what_it_leaves_out(checkout, edit):
    edit("reverse.comp", REVERSED, ALSO_REVERSED)
    edit("unary.comp", RELU, "max(0.0, x)")
    assert "not checked: reverse_i32" in checkout.compare(sizes={"n": 8}, budget=0.05).markdown()


def test_a_new_variant_is_timed_alone(checkout):
    git(checkout.path, "rm", "--cached", checkout.shaders / "ramp.comp")
    git(checkout.path, "commit", "-m", "Have no ramp")
    status, rows = diff(checkout, "fill_f32")
    assert (status, rows["fill_f32"]["median_us"] > 0) == (0, True)
    assert "n=" in ggml("diff", checkout, "fill_f32", *QUICK).stdout


def test_a_fault_that_the_old_revision_has_too_is_told_and_timed(checkout, edit):
    edit("unary.comp", "i < ne)", "i < min(ne, 262144))")
    commit(checkout)
    edit("unary.comp", RELU, "max(0.0, x)")
    status, rows = diff(checkout, "relu_f32")
    assert (status, rows["relu_f32"]["median_us"] > 0) == (1, True)
    assert "the old revision fails on the first of these cases too" in rows["relu_f32"]["warnings"]


def test_the_old_revision_need_not_take_the_new_cases(checkout, edit):
    """Only a revision with misalign_offsets takes views."""
    today = (checkout.shaders / "two_tensors.glsl").read_text()
    edit("two_tensors.glsl", "uint misalign_offsets, ne;", "uint ne;")
    edit("two_tensors.glsl", "misalign_offsets", "0")
    edit("unary.comp", RELU, f"max({RELU}, min(x, 0.0))")
    commit(checkout)
    (checkout.shaders / "two_tensors.glsl").write_text(today)
    edit("unary.comp", f"max({RELU}, min(x, 0.0))", RELU)
    status, rows = diff(checkout, "relu_f32")
    assert (status, rows["relu_f32"]["findings"]) == (2, [])
    assert rows["relu_f32"]["reason"].startswith("the interface changed, but the host did not")


@pytest.mark.parametrize(("result", "expected"), [("max(0.0, x)", 0), ("x", 1)])
def test_more_cases_are_sought_for_a_line_that_the_suite_misses(checkout, edit, result, expected):
    rare = "float rare(float x) { return max(x, 0.0); }"
    edit("unary.comp", RELU, f"ne > 4000 && ne < 15000 ? rare(x) : {RELU}")
    edit("unary.comp", "float relu(", f"{rare}\nfloat relu(")
    commit(checkout)
    edit("unary.comp", rare, rare.replace(RELU, result))
    status, rows = diff(checkout, "relu_f32")
    assert (status, rows["relu_f32"]["cases"]) == (expected, len(checkout.op("relu_f32").suite()) + 1)


def test_a_hunt_can_keep_a_size_fixed(checkout, edit):
    edit("two_tensors.glsl", "(misalign_offsets >> 16) + ", "")
    options = "relu_f32", "--budget", 1, "--vendor", "amd"
    assert ggml("hunt", checkout, *options).exit_code == 1
    assert ggml("hunt", checkout, *options, "--size", "layout=dense").exit_code == 0
    done = ggml("hunt", checkout, *options, "--size", "colour=red")
    assert (done.exit_code, "colour" in done.stdout) == (2, True)


def test_code_that_never_ran_may_not_be_replaced_either(checkout, edit):
    rare = f"param1 == 7.0 ? sin(x) : {RELU}"
    edit("unary.comp", RELU, rare)
    commit(checkout)
    edit("unary.comp", rare, f"max(max(max({RELU}, x), x), x)")
    status, rows = diff(checkout, "relu_f32")
    assert (status, rows["relu_f32"]["reason"][:7]) == (2, "removed")


HANDED_OVER = """shared uint flag;
void main() {
    if (gl_LocalInvocationIndex == 0) flag = 0;
    barrier();
    const uint i = unfold(gl_GlobalInvocationID) + min(flag, gl_WorkGroupID.z / 9);"""


def test_a_fault_at_unchanged_lines_fails_only_if_it_is_new(checkout, edit):
    edit("unary.comp", "void main() {\n    const uint i = unfold(gl_GlobalInvocationID);", HANDED_OVER)
    commit(checkout)
    edit("unary.comp", "    barrier();\n", "")
    status, rows = diff(checkout, "relu_f32")
    assert (status, "race" in [one["kind"] for one in rows["relu_f32"]["findings"]]) == (1, True)
    commit(checkout)
    edit("unary.comp", f"float relu(float x) {{ return {RELU}", "\nfloat relu(float x) { return max(0.0, x)")
    status, rows = diff(checkout, "relu_f32")
    assert (status, any("in both revisions, race" in one for one in rows["relu_f32"]["warnings"])) == (
        0,
        True,
    )


@pytest.mark.parametrize(
    ("name", "file", "old", "new", "said"),
    [
        (
            "relu_f32",
            "two_tensors.glsl",
            "ne00, ne01,",
            "ne01, ne00,",
            "ne00 was uint at byte 8, and is uint at",
        ),
        (
            "relu_f32",
            "two_tensors.glsl",
            "binding = 1",
            "binding = 9",
            "data_d was binding 0.1, and is binding 0.9",
        ),
        ("soft_max_f32", "soft_max.comp", "_id = 0", "_id = 1", "constant BLOCK_SIZE was id 0, and is id 1"),
    ],
)
def test_an_interface_that_moves_without_its_host_is_no_pass(checkout, name, file, old, new, said):
    shader = checkout.shaders / file
    shader.write_text(shader.read_text().replace(old, new))
    status, rows = diff(checkout, name)
    assert (status, said in rows[name]["reason"]) == (2, True)


def test_a_hunt_of_a_change_passes_only_what_it_ran(checkout, edit):
    (checkout.shaders.parent / "ggml-vulkan.cpp").write_text("const int groups = 8;")
    commit(checkout)
    (checkout.shaders.parent / "ggml-vulkan.cpp").write_text("const int groups = 7;")
    edit("unary.comp", RELU, f"param1 == 7.0 ? sin(x) : {RELU}")
    done = ggml("hunt", checkout, "--budget", 0.5, "--vendor", "amd", "--json")
    reasons = [row["reason"][:16] for row in json.loads(done.stdout)["variants"]]
    assert (done.exit_code, reasons) == (2, ["changed, and not", "the host changed"])


def test_a_hunt_starts_with_the_suite(checkout, edit):
    edit("soft_max.comp", "unfold(gl_WorkGroupID)", "unfold(gl_WorkGroupID) - 256 * gl_WorkGroupID.y")
    assert ggml("hunt", checkout, "soft_max_f32", "--budget", 0.1).exit_code == 1
