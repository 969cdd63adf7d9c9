import json
import socket
import subprocess
import sys
import time
import urllib.request

import pytest
from click.testing import CliRunner

import vkkit
from vkkit.cli import main

TARGETS = '''
import numpy as np, vkkit
print("a file's own output must not spoil --json")
spin = vkkit.Kernel(source="""#version 450
layout(local_size_x_id = 0) in;
layout(binding = 0) buffer Target { float dst[]; };
layout(push_constant) uniform Parameters { uint steps; };
void main() {
    float x = gl_GlobalInvocationID.x;
    for (uint i = 0; i < steps; i++) x = x * 0.5 + 1;
    dst[gl_GlobalInvocationID.x] = x + OFFSET;
}""", constants={0: 64}, defines={"OFFSET": 0}).bind(steps=50)
slow = spin.bind(steps=5000)
wrong = spin.replace(defines={"OFFSET": 1})
family = vkkit.Family(lambda draw, n: vkkit.Case().expect(dst=np.full(n, 2.0)), n=[4096])
'''


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "my café.py").write_text(TARGETS.replace("\n", "\r\n"), encoding="utf-8-sig")
    return lambda *arguments: CliRunner().invoke(main, arguments)


def test_doctor_runs_a_shader_on_each_back_end(run):
    result = run("doctor", "--json")
    assert result.exit_code == 0
    found = json.loads(result.stdout)
    assert {(one["backend"], one["test"]) for one in found["devices"]} == {
        ("wgpu", "passed"),
        ("vulkan", "passed"),
    }
    assert found["tools"]["recording layer"].endswith("libvkkit_layer.so")
    assert "shaderc: " in run("doctor").stdout


def test_bench_exits_1_on_a_regression_and_0_on_a_gain(run):
    assert run("bench", "my café.py:spin", "--save", "fast.json").exit_code == 0
    slower = run("bench", "my café.py:slow", "--against", "fast.json", "--save", "slow.json", "--json")
    assert (slower.exit_code, json.loads(slower.stdout)["ok"]) == (1, False)
    faster = run("bench", "my café.py:spin", "--against", "slow.json")
    assert faster.exit_code == 0
    assert "faster" in faster.stdout


def test_bench_does_not_time_a_wrong_kernel(run):
    result = run("bench", "my café.py:wrong")
    assert result.exit_code == 1
    assert "mismatch" in result.stdout
    assert "GB/s" not in result.stdout


def test_tune_keeps_failures_and_saves_the_winner(run):
    result = run("tune", "my café.py:spin", "0=32,64", "OFFSET=0,1", "--save", "tuned.json")
    assert result.exit_code == 0
    tuning = vkkit.read("tuned.json")
    assert tuning.flags == "-DOFFSET=0"
    assert [row["status"] for row in tuning.rows] == ["ok", "ok", "mismatch", "mismatch"]
    assert run("tune", "my café.py:spin", "OFFSET=1,2").exit_code == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["bench", "no_such_op"], "rms_norm"),
        (["bench", "absent.py:spin"], "no file absent.py"),
        (["bench", "my café.py:absent"], "defines no 'absent'"),
        (["bench", "my café.py:spin", "--against", "absent.json"], "cannot read absent.json"),
        (["bench", "my café.py:spin", "--backend", "sim"], "cannot time"),
        (["bench", "my café.py:spin", "--size", "m=1"], "no size m"),
        (["tune", "my café.py:spin", "TYPO=1,2"], "TYPO"),
        (["tune", "my café.py:spin", "OFFSET"], "NAME=VALUE"),
    ],
)
def test_a_wrong_call_exits_2_and_names_the_cause(run, arguments, cause):
    result = run(*arguments)
    assert result.exit_code == 2
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


def test_lab_never_overwrites_an_edit(run, tmp_path):
    assert run("lab", "--copy-only").exit_code == 0
    first, second, *_ = sorted(tmp_path.glob("vkkit-tutorials/*.ipynb"))
    assert (tmp_path / "vkkit-tutorials/smollm2.py").is_file()
    first.write_text("mine")
    second.unlink()
    assert "copied 1 " in run("lab", "--copy-only").stdout
    assert first.read_text() == "mine"
    assert json.loads(second.read_text(encoding="utf-8"))["cells"]


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_lab_serves_the_tutorials(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path / "runtime"))
    options = ["--folder", tmp_path / "my notes", "--no-browser", "--allow-root", "--ip=127.0.0.1"]
    with subprocess.Popen([sys.executable, "-m", "vkkit", "lab", *options]) as server:
        try:
            while not (
                texts := [text for path in tmp_path.glob("runtime/*.json") if (text := path.read_text())]
            ):
                assert server.poll() is None
                time.sleep(0.1)
            found = json.loads(texts[0])
            while not accepts(found["port"]):  # Jupyter writes that file before it listens
                assert server.poll() is None
                time.sleep(0.1)
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"{found['url']}api/contents?token={found['token']}") as answer:
                assert "01-first-kernel.ipynb" in [entry["name"] for entry in json.load(answer)["content"]]
            with direct.open(f"{found['url']}?token={found['token']}") as answer:
                assert "/lab/tree/01-first-kernel.ipynb" in answer.url
        finally:
            server.terminate()
