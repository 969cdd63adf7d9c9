import numpy as np
import pytest
from samples import SCALES, buffers, kinds, passes, scale, shader

import vkkit
from vkkit import Case

X = np.arange(64, dtype=np.float32)
COPY = "dst[i] = src[i];"


@pytest.mark.parametrize("name", ["values", "source", "Source"])
def test_a_buffer_goes_by_member_instance_or_block_name(device, name):
    kernel = shader(
        "layout(binding = 0) buffer Source { float values[]; } source;"
        "layout(set = 2, binding = 5) buffer Target { float dst[]; };",
        "dst[i] = source.values[i] + 1;",
    )
    passes(vkkit.check(kernel, Case(**{name: X}).expect(dst=X + 1), device=device))


def test_blocks_on_one_binding_are_views_of_one_buffer(device):
    kernel = shader(
        buffers(src="float", dst="float") + "layout(binding = 0) buffer Wide { vec4 wide[]; };",
        "dst[i] = src[i] + wide[i / 4].w;",
    )
    passes(vkkit.check(kernel, Case(src=X).expect(dst=X + X[3::4].repeat(4)), device=device))


@pytest.mark.parametrize("storage", ["push_constant", "binding = 1"])
def test_blocks_take_vectors_arrays_matrices_and_nested_structs(device, storage):
    kernel = shader(
        f"""{buffers(dst="float")}
        struct Inner {{ int whole; vec3 triple; }};
        struct Outer {{ float first; Inner inner[2]; }};
        layout({storage}) uniform P {{ float lone; uvec2 pair; float list[3]; Outer outer; mat3 m; }};""",
        """dst[0] = lone; dst[1] = pair.y; dst[2] = list[2]; dst[3] = outer.first;
        dst[4] = outer.inner[1].whole; dst[5] = outer.inner[1].triple.z; dst[6] = m[2][1];""",
        "local_size_x = 1",
        groups=1,
    )
    inner = [(0, (0, 0, 0)), {"whole": -5, "triple": [0, 0, 6]}]
    outer = {"first": 4, "inner": inner}
    case = Case(lone=1, pair=(0, 2), list=np.array([0, 0, 3.0]), outer=outer, m=np.arange(9).reshape(3, 3))
    passes(vkkit.check(kernel, case.expect(dst=[1, 2, 3, 4, -5, 6, 7]), device=device))


def test_members_of_a_storage_block_bind_one_by_one(device):
    kernel = shader(
        "layout(binding = 0) buffer B { uint count; float src[]; };"
        "layout(binding = 1) buffer C { float dst[]; };",
        "dst[i] = src[i] + count;",
    )
    passes(vkkit.check(kernel, Case(count=7, src=X).expect(dst=X + 7), device=device))


def test_constants_by_name_and_id_size_arrays_and_the_workgroup(device):
    kernel = shader(
        f"""{buffers(src="float", dst="float")}
        layout(constant_id = 1) const uint TILE = 1;
        layout(constant_id = 2) const float GAIN = 1;
        layout(constant_id = 3) const bool FLIP = false;
        shared float tile[TILE * 2];""",
        """uint lane = gl_LocalInvocationID.x;
        tile[lane] = src[i]; barrier();
        dst[i] = GAIN * tile[FLIP ? gl_WorkGroupSize.x - 1 - lane : lane];""",
        "local_size_x_id = 0",
        constants={0: 16, "TILE": lambda a: a.local_size[0] // 2, 2: 0.5, "FLIP": True},
    )
    case = Case(src=X).expect(dst=0.5 * X.reshape(4, 16)[:, ::-1].ravel())
    passes(vkkit.check(kernel, case, device=device))
    interface = kernel.compile(case).interface
    assert (interface.local_size, interface.shared_bytes) == ((16, 1, 1), 64)


def test_a_local_size_by_id_must_be_set():
    kernel = shader(buffers(src="float", dst="float"), COPY, "local_size_x_id = 4")
    with pytest.raises(vkkit.Error, match="constant 4, which is not set"):
        vkkit.run(kernel, Case(src=X).expect(dst=X))


def test_bind_takes_names_values_functions_and_none(device):
    kernel = shader(
        buffers(a="float", unused="float", d="float")
        + "layout(push_constant) uniform P { uint columns; float k; float batch_size; };",
        "d[i] = a[i] * k + columns + batch_size;",
    ).bind(a="x", d="y", unused=None, k=3, columns=lambda a: a.x.shape[-1], batch_size="batch")
    x = X.reshape(4, 16)
    passes(vkkit.check(kernel, Case(x=x).given(batch=100).expect(y=3 * x + 116), device=device))


def test_a_binary_without_names_binds_by_number(device, tmp_path):
    path = tmp_path / "scale.spv"
    path.write_bytes(scale(optimize=True).compile().spirv)
    kernel = vkkit.Kernel(path).bind({0: "src", 1: "dst"}, push0="n", push1="k")
    passes(vkkit.check(kernel, SCALES.at(n=100), device=device))


def test_the_context_has_defines_constants_sizes_and_the_device(device):
    seen = {}

    def threads(a):
        seen.update(
            width=a.WIDTH, local=a.local_size, limit=a.device.limits.push_bytes, strides=a.src.strides
        )
        return a.n

    passes(
        vkkit.check(
            scale(defines={"WIDTH": lambda a: a.n + 1}, threads=threads), SCALES.at(n=9), device=device
        )
    )
    assert seen == {"width": 10, "local": (64, 1, 1), "limit": device.info.limits.push_bytes, "strides": (1,)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"src": X, "n": 64}, "no value for k"),
        ({"n": 64, "k": 2.0}, "nothing for binding 0"),
        ({"src": X, "n": 64, "k": 2.0, "extra": 1}, "no kernel uses the argument extra"),
        ({"src": X, "n": -1, "k": 2.0}, "cannot hold -1"),
        ({"src": X, "n": 1.5, "k": 2.0}, "got the float"),
        ({"src": X, "n": 64, "k": "two"}, "declared float"),
        ({"src": X.astype(np.int32), "n": 64, "k": 2.0}, "src is i32"),
        ({"src": X.astype(np.float16), "n": 64, "k": 2.0}, "src is f16"),
        ({"src": np.full(64, 1e300), "n": 64, "k": 2.0}, "does not fit"),
    ],
)
def test_a_wrong_argument_is_named_beside_what_the_shader_declares(arguments, message):
    with pytest.raises(vkkit.Error, match=message) as raised:
        vkkit.check(scale(), Case(**arguments).expect(dst=2 * X))
    assert message == "does not fit" or "uint n, float k" in str(raised.value)


def test_a_buffer_smaller_than_its_declaration_is_refused():
    kernel = shader("layout(binding = 0) buffer B { float dst[64]; };", "dst[i] = 0;")
    with pytest.raises(vkkit.Error, match="too few"):
        vkkit.check(kernel, Case().expect(dst=np.zeros(63)))


def test_wide_values_narrow_and_integers_only_if_they_fit(device):
    kernel = shader(buffers(src="int", dst="float"), COPY)
    passes(vkkit.check(kernel, Case(src=np.arange(64)).expect(dst=X), device=device))
    with pytest.raises(vkkit.Error, match="does not fit"):
        vkkit.check(kernel, Case(src=np.arange(64) << 32).expect(dst=X), device=device)


def test_a_plain_non_contiguous_array_means_its_logical_values(device):
    x = np.arange(256, dtype=np.float32).reshape(16, 16).T[::-2, 1::2]
    passes(
        vkkit.check(shader(buffers(src="float", dst="float"), COPY), Case(src=x).expect(dst=x), device=device)
    )


def test_in_place_leaves_the_callers_array_and_starts_afresh_each_time(device):
    x = X.copy()
    kernel, case = shader(buffers(x="float"), "x[i] += 1;"), Case(x=x).expect(x=X + 1)
    for _ in range(2):
        passes(vkkit.check(kernel, case, device=device))
    assert (x == X).all()


def test_two_bindings_bound_to_one_name_alias(device):
    kernel = shader(buffers(src="float", dst="float"), "dst[i] = src[i] * 2;").bind(src="x", dst="x")
    passes(vkkit.check(kernel, Case(x=X).expect(x=2 * X), device=device))


def test_an_array_changed_between_calls_is_uploaded_again(device):
    x, kernel = X.copy(), shader(buffers(src="float", dst="float"), COPY)
    case = Case(src=x, dst=vkkit.empty(64))
    vkkit.run(kernel, case, device=device)
    x[5] = -1
    assert vkkit.run(kernel, case, device=device)["dst"][5] == -1


def test_length_sees_the_exact_range(device):
    kernel = shader(buffers(src="float", dst="float"), "if (i < dst.length()) dst[i] = src.length();")
    passes(vkkit.check(kernel, Case(src=X[:37]).expect(dst=np.full(5, 37)), device=device))


def test_a_three_dimensional_grid_rounds_up_to_whole_workgroups(device):
    kernel = shader(
        buffers(dst="uint"),
        "uvec3 p = gl_GlobalInvocationID;"
        "if (all(lessThan(p, uvec3(7, 5, 3)))) dst[p.z * 35 + p.y * 7 + p.x] = p.y;",
        "local_size_x = 4, local_size_y = 2, local_size_z = 2",
        threads=(7, 5, 3),
    )
    report = passes(vkkit.check(kernel, Case().expect(dst=np.indices((3, 5, 7))[1]), device=device))
    assert report.worst.grids[0].groups == (2, 3, 2)


def test_an_empty_tensor_runs(device):
    assert vkkit.run(scale(), SCALES.at(n=0), device=device)["dst"].shape == (0,)


def test_a_limit_is_told_with_the_need_before_dispatch(device):
    most = device.info.limits.workgroup_count[1]
    kernel = scale(groups=(1, most + 1))
    with pytest.raises(vkkit.Error, match=f"needs {most + 1:,} workgroups in y; .* allows {most:,}"):
        vkkit.run(kernel, SCALES.at(n=1), device=device)
    assert kinds(vkkit.check(kernel, SCALES.at(n=1), device=device)) == {"limit"}


def test_too_much_shared_memory_is_a_limit(device):
    kernel = shader(buffers(dst="float") + "shared float big[1 << 20];", "big[i] = 1; dst[i] = big[i];")
    (finding,) = vkkit.check(kernel, Case().expect(dst=X), device=device).findings
    assert finding.kind == "limit" and "4,194,304 bytes of shared memory" in finding.message


def test_a_function_that_fails_or_loops_is_named():
    with pytest.raises(vkkit.Error, match="threads asks for 'm'"):
        vkkit.run(scale(threads=lambda a: a.m), SCALES.at(n=1))
    with pytest.raises(vkkit.Error, match="depends on itself"):
        vkkit.run(scale(defines={"A": lambda a: a.B, "B": lambda a: a.A}), SCALES.at(n=1))
