import pytest

import vkkit
from vkkit.ggml import read_perf

FIELDS = (
    "test_time, build_commit, backend_name, op_name, op_params, test_mode, supported, passed, error_message, "
    "time_us, flops, bandwidth_gb_s, memory_kb, n_runs, device_description, backend_reg_name"
)


def row(time_us, m, backend="Vulkan0", kind="q4_K"):
    parameters = f"type_a={kind},type_b=f32,m={m},n=1,k=256,bs=[1,1],nr=[1,1]"
    values = ["now", "abc", backend, "MUL_MAT", parameters, "perf", 1, 1, "", time_us, 2e9, 0, m, 50, "", ""]
    return f"INSERT INTO test_backend_ops ({FIELDS}) VALUES ({', '.join(map(repr, map(str, values)))});"


@pytest.fixture
def perf(tmp_path):
    lines = ["ggml_vulkan: Found 1 device", row(10.5, 64), row(40, 256), row(0, 512), row(7, 64, kind="q8_0")]
    path = tmp_path / "perf.sql"
    path.write_text("\r\n".join([*lines, row(99, 64, "CPU")]), "utf-8-sig")
    return path


def test_rows_are_chosen_by_their_parameters(perf):
    timing = read_perf(perf, "MUL_MAT", backend="Vulkan0", type_a="q4_k", bs=(1, 1))
    assert [(found.sizes["m"], found.median_us) for found in timing.measurements] == [(64, 10.5), (256, 40)]
    assert timing.gflop_per_s == pytest.approx(2)
    assert timing.gb_per_s == pytest.approx(256 * 1024 / 40e3)


def test_it_is_a_peer_in_a_plot(perf, pristine, tmp_path):
    op = pristine.op("mul_mat_vec_q4_k_f32_f32")
    ours = vkkit.bench(op, [op.typical(m=m, k=256) for m in (64, 256)], budget=0.02)
    theirs = read_perf(perf, "MUL_MAT", backend="Vulkan0", type_a="q4_K")
    figure = vkkit.plot_timings({"ours": ours, "theirs": theirs})
    assert [10.5, 40] in [list(line.get_ydata()) for line in figure.axes[0].lines]
    theirs.save(tmp_path / "peer.json")
    assert vkkit.read(tmp_path / "peer.json").median_us == 40


@pytest.mark.parametrize(
    ("op", "choice", "message"),
    [
        ("MULMAT", {}, "There is: MUL_MAT"),
        ("MUL_MAT", {"m": 3}, "no timing with m=3. There is: 256, 64"),
        ("MUL_MAT", {}, "CPU and Vulkan0"),
    ],
)
def test_a_wrong_choice_lists_the_right_ones(perf, op, choice, message):
    with pytest.raises(vkkit.Error, match=message):
        read_perf(perf, op, **choice)


@pytest.mark.parametrize(
    ("text", "message"),
    [("MUL_MAT(m=1): 5 us/run", "--output sql"), ("\n" + row("fast", 1), "perf.sql:2 is not a row")],
)
def test_other_files(perf, text, message):
    perf.write_text(text)
    with pytest.raises(vkkit.Error, match=message):
        read_perf(perf, "MUL_MAT")
