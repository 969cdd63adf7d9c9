"""Whatever users stored with a release opens whole. Never write the folders stored-COMMIT again."""

import hashlib
import json
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from promises.write_stored import DRAFT, NOTEBOOK, SHIFT, copy_case, saved_cases
from samples import kinds, passes

import vkkit
from vkkit.ops.tuned import settings

STORED = Path(__file__).parent / "stored-1949158"


def result(name):
    return vkkit.read(STORED / "results" / f"{name}.json")


def lost(new, old, path=""):
    """The places where `new` lacks or differs from what `old` has. Later releases may add fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        keys = old.keys() - {"version"}
        return [place for key in keys for place in lost(new.get(key, ...), old[key], f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [place for i, part in enumerate(old) for place in lost(new[i], part, f"{path}[{i}]")]
    return [] if new == old else [path]


@pytest.mark.parametrize("path", sorted(STORED.glob("results/*.json")), ids=lambda path: path.stem)
def test_a_result_loses_nothing(path):
    opened = vkkit.read(path)
    assert lost(json.loads(opened.json()), json.loads(path.read_bytes())) == []
    assert opened.device.name in opened.markdown()


def test_a_chain_keeps_its_steps():
    chain = result("chain").kernel
    assert [dict(step.constants) for step in chain.steps.values()] == [{}, {"BIAS": 1.0}]
    again = chain.replace(scratch={"between": lambda a: vkkit.empty(a.n, "f32")})
    assert vkkit.run(again, copy_case(3))["dst"].tolist() == [1, 2, 3]


def test_a_spirv_kernel_runs_without_its_file_and_keeps_its_numbered_binds():
    x = np.arange(5, dtype=np.float32)
    passes(vkkit.check(result("spirv").kernel, vkkit.Case(x=x, n=5).expect(y=x)))


def test_tuned_host_values_are_kept():
    assert result("host").settings == {"GROUPS": 2}
    for kernel in (result("host").best, result("tuned").kernel):
        report = passes(vkkit.check(kernel.replace(groups=lambda a: a.GROUPS), copy_case(100)))
        assert report.worst.grids[0].groups == (2, 1, 1)


def test_findings_constants_and_peers_are_kept():
    (race,) = result("race").findings
    assert (race.kind, race.line, race.other_line) == ("race", 12, 10)
    constants = result("non_finite").kernel.constants
    assert constants["CEILING"] == math.inf and math.isnan(constants["BIAS"])
    aborted = result("aborted")
    assert kinds(aborted) == {"limit"} and not aborted.outputs
    shader, peer = result("peer").cases[0].entries
    assert (peer.name, peer.verdict) == ("numpy", "faster") and peer.clock != shader.clock


def described(value):
    """A value's types, layouts and bytes, as something that == compares."""
    if hasattr(value, "items"):
        return {name: described(part) for name, part in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        plain = value[[*value.dtype.names]].tolist() if value.dtype.names else value.tobytes()
        return type(value), value.dtype.descr, value.shape, repr(plain)
    if hasattr(value, "strides"):
        values = value.numpy().tobytes() if isinstance(value, vkkit.Tensor) else None
        return value.dtype, value.shape, value.strides, value.offset, values
    return type(value), value


def saved(name):
    return vkkit.testing.load_case(STORED / "cases" / f"{name}.safetensors")


@pytest.mark.parametrize("name", ["views", "kinds", "settings"])
def test_a_saved_case_has_its_values(name):
    opened, made = saved(name), saved_cases()[name]
    for table in ("arguments", "expected", "sizes"):
        assert described(getattr(opened, table)) == described(getattr(made, table))
    assert opened.seed == made.seed


def test_saved_views_of_one_base_still_alias():
    source = """#version 450
layout(binding = 0) coherent buffer Whole { float whole[]; };
layout(binding = 1) coherent buffer Strided { float strided[]; };
layout(binding = 2) buffer Target { float dst[]; };
layout(push_constant) uniform Parameters { uint first, target; };
void main() {
    float kept = whole[8];
    whole[8] = -1.0;
    memoryBarrierBuffer();
    for (uint i = 0; i < 9; i++) dst[target + i / 3 * 16 + i % 3] = -strided[first];
    memoryBarrierBuffer();
    whole[8] = kept;
}
"""
    kernel = vkkit.Kernel(source=source, groups=1)
    kernel = kernel.bind(first=lambda a: a.strided.misalignment, target=lambda a: a.dst.misalignment)
    passes(vkkit.check(kernel, saved("views"), device="sim"))


def test_a_saved_case_keeps_given_values_tolerances_and_work():
    source = """#version 450
layout(local_size_x = 8) in;
layout(binding = 0) readonly buffer Source { float src[]; };
layout(binding = 1) buffer Target { float dst[]; };
layout(binding = 2) buffer Other { float other[]; };
layout(push_constant) uniform Parameters { uint n; float k; };
void main() { uint i = gl_GlobalInvocationID.x; if (i < n) dst[i] = other[i] = src[i] + k; }
"""
    kernel, case = vkkit.Kernel(source=source).bind(k=lambda a: a.batch - 3.0), saved("settings")
    outputs = passes(vkkit.check(kernel, case)).outputs
    assert outputs["dst"].max_abs == 0
    assert (outputs["dst"].tolerance.atol, outputs["other"].tolerance.atol) == (0.5, 2)
    assert outputs["other"].tolerance.rtol == 0.1
    measured = vkkit.bench(kernel, case, budget=0.01).largest
    assert (measured.bytes, measured.flops) == (4096, 1000)


def test_a_journal_gives_back_its_draft_revisions_and_pin(tmp_path, monkeypatch):
    monkeypatch.setenv("JPY_SESSION_NAME", NOTEBOOK)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    shutil.copytree(STORED / "journal", tmp_path / "vkkit/workbench")
    workbench = vkkit.edit(vkkit.Kernel(source=SHIFT), copy_case(), device="vulkan")
    try:
        assert workbench.source == DRAFT and dict(workbench.kernel.constants) == {"CEILING": 99.0}
        passes(workbench.report)
        assert '"pinned": 1' in json.dumps(workbench.get_state()["_state"], default=repr)
        workbench.export(tmp_path / "history.html")
    finally:
        workbench.close()
    history = (tmp_path / "history.html").read_text(encoding="utf-8")
    assert "+ 7.0 + BIAS" in history and "is 7 and should be 0" in history and "übrig" in history


def test_tuning_resumes_from_stored_trials(tmp_path, monkeypatch):
    """The key and the entry are made as release 1949158 made them, for the device of this machine."""
    monkeypatch.setenv("VKKIT_CACHE_DIR", str(tmp_path))
    module, info = STORED / "tuning/shift.spv", vkkit.device("vulkan", "llvmpipe").info
    (tmp_path / "tuning").mkdir()
    for trial in json.loads((STORED / "tuning/trials.json").read_bytes()):
        hashed = trial["hashed"].replace("<name>", repr(info.name)).replace("<driver>", repr(info.driver))
        key, body = hashlib.sha256(hashed.encode() + module.read_bytes()).hexdigest(), trial["body"].encode()
        (tmp_path / "tuning" / key).write_bytes(hashlib.sha256(key.encode() + body).digest() + body)
    case, device = copy_case().within(atol=0.5), vkkit.device("vulkan", "llvmpipe")
    tuning = vkkit.tune(vkkit.Kernel(module), case, {"BIAS": [0.0, 1.0]}, progress=False, device=device)
    assert [(trial.status, trial.resumed) for trial in tuning.trials] == [("ok", True), ("mismatch", True)]


def test_tuned_settings_are_read():
    """In a process of its own, since the settings are read once."""
    program = f"""
import pathlib, {settings.__name__} as settings
settings.STORED = pathlib.Path({str(STORED / "tuning/stored.json")!r})
print(settings.settings_for("NVIDIA H100 PCIe", "band_f32", "f16", dict(m=2500, k=2500, n=8), {{}}))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    expected = {"PIECE": 8, "LOCAL_SIZE": 128, "ROWS": 4, "ROW_LANES": 2, "PREFETCH": 1, "SUBNORMALS": 0}
    assert done.stdout.strip() == str(expected), done.stderr


def test_a_build_reads_the_manifest_and_the_record_of_the_last_build(tmp_path):
    shutil.copytree(STORED / "build", tmp_path, dirs_exist_ok=True)
    shaders, out = tmp_path / "shaders", tmp_path / "out"
    for name, (_, (_, time)) in json.loads((out / ".all.hpp.json").read_bytes())["files"].items():
        if (out / name).exists():
            os.utime(out / name, ns=(time, time))  # git keeps no times
    (shaders / "empty.comp").unlink()
    build = vkkit.build.build_folder(shaders, out, out / "all.hpp", out / "all.cpp", push_structs=True)
    assert build.variants == ("fill_f32_32", "fill_f32_64")
    assert sorted(build.skipped) == ["fill_f32_odd_32", "fill_f32_odd_64"]
    assert vkkit.Kernel(out / "fill_f32_32.spv").compile().interface.local_size == (32, 1, 1)
    assert "struct fill_f32_64_push" in (out / "all.hpp").read_text()
    # Only the record tells that the last build made this file, so that it may be deleted.
    assert not (out / "empty.spv").exists()


def test_a_q8_1_tensor_with_blocks_of_40_bytes_keeps_them(tmp_path):
    case = vkkit.testing.load_case(STORED / "q8_1.safetensors")
    vkkit.testing.save_case(case, tmp_path / "again")
    for opened in (case, vkkit.testing.load_case(tmp_path / "again")):
        w, room = opened.arguments["w"], opened.arguments["room"]
        assert (w.dtype, w.shape, w.tobytes()) == ("q8_1_f32", (2, 64), bytes(range(80, 240)))
        assert room.nbytes == 40
