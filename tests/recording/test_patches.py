"""Programs run with other shaders. The client prints its results, so a test sees which shader made each."""

import itertools
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from recording import programs, sized_program

import vkkit

RAMP = np.arange(64.0)
SHADER = """#version 450
{extensions}
layout(local_size_x_id = 0) in;
layout(constant_id = 1) const float EXTRA = 0;
layout(binding = 0) readonly buffer In {{ float x[]; }};
layout(binding = 1) buffer Out {{ float y[]; }};
layout(push_constant) uniform Arguments {{ float factor, offset; uint count; {more} }};
{declarations}
void main() {{ uint i = gl_GlobalInvocationID.x; if (i < count) {{ {body} }} }}"""


def edited(body="y[i] = x[i] * factor + offset + EXTRA;", extra=100, size=32, **settings):
    parts = {key: settings.pop(key, "") for key in ("extensions", "more", "declarations")}
    constants = {0: size, "EXTRA": extra}
    return vkkit.Kernel(
        source=SHADER.format(body=body, **parts), name="edited", constants=constants, **settings
    )


def chained(*steps):
    """The results of a chain of (k, offset) on the ramp."""
    results = [RAMP]
    for k, offset in steps:
        results.append(results[-1] * k + offset)
    return np.array(results[1:])


def printed(run):
    return np.array([line.split() for line in run.stdout.splitlines() if line[:1] in "-0123456789"], float)


@pytest.fixture(scope="module")
def first(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("patches")
    return lambda scenario="plain", index=0: vkkit.record(client(scenario), folder / scenario).dispatches[
        index
    ]


@pytest.fixture(scope="module")
def plain(first):
    return first()


def run(patch, command):
    done = patch.run(command, env=programs.VALIDATION)
    assert "Validation" not in done.stdout, done.stdout
    return done


def last_result(patch, command):
    done = run(patch, command)
    return done.replaced, printed(done)[-1].tolist()


@pytest.mark.parametrize(
    "settings",
    [
        {"groups": 2},
        {"size": 8},
        {"size": 64, "threads": lambda a: a.count},
        {"size": 16, "groups": lambda a: -(-a.y.size // a.local_size[0])},
        {"size": 16, "groups": lambda a: (a.groups[0] * 2, 1)},
        {"size": 16, "groups": lambda a: int(np.ceil(a.push2 / 16))},
        {"groups": lambda a: pow(a.count, 1, 62)},
        {"size": lambda a: min(a.count, 16), "threads": 64},
        {"size": 64, "groups": 1, "subgroup_size": lambda a: a.device.subgroup_size, "full_subgroups": True},
        {"robust": True, "target": "vulkan1.3", "optimize": True},
    ],
)
def test_every_use_runs_the_new_shader_as_a_check_does(settings, plain, client):
    kernel = edited(**settings)
    np.testing.assert_array_equal(vkkit.run(kernel, plain.case)["binding1"], RAMP * 2 + 101)
    replaced, result = last_result(vkkit.Patch().replace(plain, kernel), client("plain"))
    assert (replaced, result) == (3, chained((2, 101), (3, 101), (4, 101))[-1].tolist())


@pytest.mark.parametrize(
    "scenario",
    ["threads", "resubmit", "secondary-twice", "twice-in-flight", "push", "devices", "render-pass"],
)
def test_each_execution_counts(scenario, first, client):
    dispatch = first(scenario)
    done = run(vkkit.Patch().replace(dispatch, edited(extra=0, size=16)), client(scenario))
    assert (done.returncode, done.stdout) == (0, programs.run_alone(client(scenario)).stdout)
    assert done.replaced == {"threads": 16, "resubmit": 4, "secondary-twice": 4, "devices": 3}.get(
        scenario, 2
    )


@pytest.fixture(scope="module")
def sized(tmp_path_factory):
    command = [sys.executable, sized_program.__file__]
    return vkkit.record(command, tmp_path_factory.mktemp("sized") / "run.vkrec")


def test_fixed_numbers_that_equal_the_recorded_grid_stay_fixed(sized):
    loop = sized_program.SOURCE.replace("if (i < n)", "for (; i < n; i += 8)")
    one_group = vkkit.Kernel(source=loop, groups=1)
    assert sized.dispatches[0].groups == (1, 1, 1)
    assert all(vkkit.check(one_group, dispatch.case).ok for dispatch in sized.dispatches)
    done = vkkit.Patch().replace(sized.dispatches[0], one_group).run(sized.command)
    assert (done.stdout.split(), done.replaced) == (["8", "100", "30"], 1)


def test_a_recorded_kernel_has_the_programs_grid_in_a_check_as_in_a_patch(sized, plain):
    small, large, _ = sized.dispatches
    halved = pickle.loads(
        pickle.dumps(large.kernel.replace(source=sized_program.SOURCE.replace("= 8", "= 4")))
    )
    checked = [int(vkkit.run(halved, one.case)["x"].sum()) for one in sized.dispatches]
    done = vkkit.Patch().replace(small, halved).run(sized.command)
    assert list(map(int, done.stdout.split())) == checked == [4, 52, 16]
    of_another_pipeline = vkkit.Kernel(source=sized_program.SOURCE, groups=plain.kernel.groups)
    assert vkkit.run(of_another_pipeline, large.case)["x"].sum() == 2 * 8


def test_the_original_runs_where_a_replacement_does_not_hold(plain, client):
    patch = vkkit.Patch().replace(plain, edited(), when=lambda a: a.factor == 3)
    assert last_result(patch, client("plain")) == (1, chained((2, 1), (3, 101), (4, 1))[-1].tolist())
    later = patch.replace(
        plain, edited(extra=lambda a: 10 if a.factor > 3.5 else a.factor), when=lambda a: a.factor > 2
    )
    done = run(later, client("plain"))
    assert (done.counts, printed(done)[-1].tolist()) == (
        (0, 2),
        chained((2, 1), (3, 4), (4, 11))[-1].tolist(),
    )
    assert "elsewhere not" in repr(done)


def test_a_function_that_needs_a_real_number_holds_only_for_the_recorded_ones(plain, client):
    patch = vkkit.Patch().replace(plain, edited(extra=lambda a: {2: 100}[a.factor]))
    assert last_result(patch, client("plain")) == (1, chained((2, 101), (3, 1), (4, 1))[-1].tolist())
    by_define = edited("y[i] = x[i] * K + 101;", defines={"K": lambda a: a.push0})
    patch = vkkit.Patch().replace(plain, by_define)
    assert last_result(patch, client("plain")) == (3, chained((2, 101), (3, 101), (4, 101))[-1].tolist())
    done = run(patch, client("rerecord"))  # its last factor is 5
    assert done.replaced == 3 and "does not hold for their push constants" in done.notes[0]


def test_a_note_names_the_unmet_condition_that_all_rules_share(plain, client):
    patch = vkkit.Patch().replace(plain, edited(), when=lambda a: a.factor == 2.0)
    done = run(patch, client("plain"))
    assert done.replaced == 1 and done.notes[0].endswith("as it needs factor == 2.0")


def test_a_program_that_opens_no_device_is_not_called_another_version(plain):
    with pytest.warns(UserWarning, match="opened no Vulkan device"):
        vkkit.Patch().replace(plain, edited()).run(["true"])


@pytest.mark.filterwarnings("ignore:The patch matched nothing")
def test_an_indirect_grid_is_kept_or_the_original_runs(first, client):
    dispatch = first("indirect", 1)
    patches = [vkkit.Patch().replace(dispatch, edited(extra=0, size=size)) for size in (32, 16)]
    runs = [run(patch, client("indirect")) for patch in patches]
    assert [(done.returncode, done.replaced) for done in runs] == [(0, 1), (0, 0)]


@pytest.mark.parametrize("scenario", ["plain", "vulkan-1.0", "robust-pipeline"])
def test_the_layer_enables_what_a_replacement_needs(scenario, first, client):
    names = (
        "EXT_shader_explicit_arithmetic_types",
        "KHR_shader_subgroup_arithmetic",
        "EXT_integer_dot_product",
    )
    names += ("EXT_shader_subgroup_extended_types_float16", "EXT_shader_atomic_float")
    kernel = edited(
        "y[i] = x[i] * factor + float(subgroupMax(float16_t(offset))) + float(int64_t(count) >> 40);"
        "atomicAdd(y[i], float(dotPacked4x8EXT(count, 0u)));",
        extensions="\n".join(f"#extension GL_{name} : require" for name in names),
        subgroup_size=lambda a: a.device.subgroup_size,
    )
    done = run(vkkit.Patch().replace(first(scenario, -1), kernel), client(scenario))
    assert done.returncode == 0 and done.replaced


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (
            {"declarations": "layout(binding = 7) buffer Z { float z[]; };", "body": "y[i] = z[i];"},
            "binding 7",
        ),
        ({"more": "float spare[40];", "body": "y[i] = spare[i];"}, "push constants take bytes 0 to 172"),
        (
            {"declarations": "layout(binding = 0) buffer W { float w[]; };", "body": "w[i] = 1;"},
            "writes binding 0",
        ),
        ({"size": 4096}, "local size is (4096, 1, 1)"),
        ({"groups": lambda a: a.count / 3}, "must be of integers"),
        ({"groups": lambda a: a.missing}, "'missing'"),
        ({"groups": lambda a: a.missing}, "groups, local_size"),
        ({"groups": lambda a: 2 if isinstance(a.count, int) else 1}, "another result on stand-ins"),
        ({"extra": lambda a: type(a.factor) is float}, "another result on stand-ins"),
        ({"groups": lambda a, calls=itertools.count(2): next(calls)}, "another result on stand-ins"),  # noqa: B008
    ],
)
def test_a_mismatch_is_named_at_once(settings, words, plain):
    with pytest.raises(vkkit.UsageError) as caught:
        vkkit.Patch().replace(plain, edited(**settings))
    assert words in str(caught.value)


def test_a_feature_that_the_device_lacks_stops_the_program(plain, client):
    kernel = edited(
        "y[i] = float(bfloat16_t(x[i]));",
        extensions="#extension GL_EXT_bfloat16 : require",
        target="vulkan1.3",
    )
    lacking = "shaderBFloat16Type" not in vkkit.device("vulkan").info.features
    with pytest.raises(
        vkkit.UnsupportedError, match="shaderBFloat16Type" if lacking else "subgroup size 128"
    ):
        vkkit.Patch().replace(plain, kernel if lacking else edited(subgroup_size=128)).run(client("plain"))


def test_another_version_of_the_program_runs_unpatched(plain, client, tmp_path):
    patch = vkkit.Patch().replace(plain, edited())
    with pytest.warns(UserWarning, match="matched nothing"):
        done = patch.run(client("vulkan-1.0"))  # the same GLSL, as other SPIR-V
    assert (done.returncode, done.replaced) == (0, 0) and "another version" in done.notes[0]
    patch.save(path := tmp_path / "é faster.vkpatch")
    command = [sys.executable, "-m", "vkkit", "run", "--patch", path, "--"]
    unmatched = subprocess.run([*command, *client("vulkan-1.0")], capture_output=True, text=True)
    assert unmatched.returncode == 2 and "matched nothing" in unmatched.stderr
    matched = subprocess.run([*command, *client("plain")], capture_output=True, text=True)
    assert (
        matched.returncode == 1 and "3 dispatches ran a new shader" in matched.stderr
    )  # it finds them wrong


def test_a_patch_means_the_same_from_a_file(plain, client, tmp_path):
    kernel = edited(size=16, extra=lambda a: a.factor * 2, threads=lambda a: max(a.count, 3))
    patch = vkkit.Patch().replace(plain, kernel, when=lambda a: a.factor != 3)
    patch.save(path := tmp_path / "faster.vkpatch")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes())
    for copy in (patch, vkkit.read(path), pickle.loads(pickle.dumps(vkkit.read(path)))):
        assert last_result(copy, client("plain")) == (2, chained((2, 5), (3, 1), (4, 9))[-1].tolist())


def test_the_first_format_of_patches_opens():
    patch = vkkit.read(Path(__file__).with_name("version_1") / "scale.vkpatch")
    assert repr(patch) == "Patch with 1 replacement\n  edited in place of scale"


@pytest.mark.parametrize(
    "damage",
    [
        lambda one: one["rules"][0].update(groups=[["__import__", "os"], 1, 1]),
        lambda one: one["rules"][0].update(groups=[["push", 0], 1, 1]),
        lambda one: one["rules"][0].update(groups=[1]),
        lambda one: one["modules"].update(dict.fromkeys(one["modules"], "AAAA")),
        lambda one: one.pop("target"),
        lambda one: one.update(rules=[]),
    ],
)
def test_a_damaged_patch_is_refused(damage, plain, tmp_path):
    vkkit.Patch().replace(plain, edited()).save(path := tmp_path / "faster.vkpatch")
    document = json.loads(path.read_text())
    damage(document["replacements"][0])
    path.write_text(json.dumps(document))
    with pytest.raises(vkkit.FileError, match="damaged"):
        vkkit.read(path)


def test_compare_takes_the_programs_own_figure(plain, client):
    # The figure is the first result, which the patch doubles; the shell hides the client's own verdict.
    command = ["sh", "-c", '"$@"; true', "sh", *client("plain")]
    patch = vkkit.Patch().replace(plain, edited(extra=1))
    comparison = patch.compare(command, rate=lambda stdout: float(stdout.split()[0]), budget=0.1)
    assert (comparison.rows[0]["verdict"], comparison.rows[0]["speedup"]) == ("faster", pytest.approx(2))
    assert "not its results" in repr(comparison) and comparison.plot()


def test_compare_calls_a_patch_wrong_if_the_program_fails_with_it(plain, client):
    comparison = vkkit.Patch().replace(plain, edited()).compare(client("plain"), budget=0.1)
    assert not comparison.ok and "exited with 1" in repr(comparison) and comparison.plot()
    with pytest.raises(vkkit.UsageError, match="nothing to compare"):
        vkkit.Patch().replace(plain, edited()).compare(client("vulkan-1.0"))


def test_a_program_that_stops_early_under_a_patch_is_not_faster(plain, client):
    command = ["sh", "-c", '"$@" && "$@"; true', "sh", *client("plain")]
    comparison = vkkit.Patch().replace(plain, edited()).compare(command, budget=0.1)
    assert comparison.rows[0]["verdict"] == "wrong"
    assert "made 3 dispatches, and 6 without the patch" in repr(comparison)
