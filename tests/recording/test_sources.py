"""From a recorded module back to its name and its GLSL."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import zipfile

import gguf
import numpy as np
import pytest
from ggml import lookalike
from recording.programs import PREFIX, SHADERS

import vkkit
from vkkit.recording.symbols import embedded_modules
from vkkit.recording.tensor_types import block_types_in
from vkkit.spirv.float_controls import add_float_controls
from vkkit.spirv.identity import is_patched
from vkkit.spirv.module import Instruction, Module

SCALE = (SHADERS / "scale.comp").read_text()
RAMP = np.arange(64)


@pytest.fixture(scope="module")
def recorded(client, tmp_path_factory):
    """The recording of a scenario, made once."""
    folder = tmp_path_factory.mktemp("sources")

    def get(scenario):
        path = folder / f"{scenario}.vkrec"
        return vkkit.read(path) if path.exists() else vkkit.record(client(scenario), path)

    return get


@pytest.fixture
def shaders(tmp_path):
    """A folder with the client's include, and a function that writes edited copies of its shaders there."""
    folder = tmp_path / "my shäders"
    folder.mkdir()
    shutil.copy(SHADERS / "push.glsl", folder)

    def write(name="scale.comp", old="", new=""):
        assert old in SCALE
        (folder / name).write_text(SCALE.replace(old, new))
        return folder

    return write


def client_with(client, tmp_path, *flags, shader=SHADERS / "scale.comp"):
    """The scenario "unnamed", with its shader compiled anew."""
    subprocess.run([PREFIX / "bin/glslc", *flags, shader, "-o", tmp_path / "scale.spv"], check=True)
    return [*client("unnamed")[:2], str(tmp_path)]


def embed(path, declarations, spirv, *flags):
    """Compile C++ in which each declaration is an array of the module's bytes."""
    arrays = "".join(
        one.replace("@", f"[] = {{{','.join(map(str, spirv))}}};") + "\n" for one in declarations
    )
    subprocess.run(
        ["c++", "-xc++", "-", "-o", path, *flags], input=arrays + "int main() {}", text=True, check=True
    )
    return path


def test_symbols_that_hold_equal_code_are_all_named(client, tmp_path):
    command = client("unnamed")
    with open(f"{command[2]}/scale.spv", "rb") as file:
        arrays = [f"extern const unsigned char {name}_data@" for name in ("twice", "scale_f32")]
        library = embed(tmp_path / "lib ö.so", arrays, file.read(), "-shared", "-fPIC", "-s")
    (tmp_path / "link.so").symlink_to(library)  # LD_PRELOAD cannot spell a space
    env = {"LD_PRELOAD": tmp_path / "link.so"}
    recording = vkkit.record(command, tmp_path / "run.vkrec", env=env, keep="scale_f32")
    assert [one.name for one in recording.kept] == ["twice|scale_f32"] * 3
    assert (
        recording.kept[0].origin
        == "the symbols scale_f32_data, twice_data in lib ö.so, which hold equal code"
    )


@pytest.mark.parametrize("flag", ["-no-pie", "-pie"])
def test_an_executables_own_symbols_are_read(tmp_path, flag):
    spirv = vkkit.Kernel(SHADERS / "scale.comp").compile().spirv
    arrays = ["static unsigned char local_data@", "namespace v2 { unsigned char conv3x3_spv@ }"]
    program = embed(tmp_path / "program", arrays, spirv, flag, "-fPIC")
    (found,) = embedded_modules(program).values()
    assert {one.name: one.read() for one in found} == {"local": spirv, "conv3x3": spirv}
    whole = program.read_bytes()
    for damaged in (b"", whole[:100], whole[:-300], whole[:40] + b"\xff" * 24 + whole[64:]):
        program.write_bytes(damaged)
        assert embedded_modules(program) == {}


def test_only_what_engines_patch_is_overlooked():
    loop = "#version 450\nlayout(binding = 0) buffer B { float x[]; };\n"
    loop += "void main() { for (int i = 0; i < 9; i++) x[i] += 1; }"
    spirv, other = (vkkit.Kernel(source=loop.replace("9", n)).compile().spirv for n in "98")
    module = Module.parse(add_float_controls(spirv, ["rte16", "denorm_preserve16"]))
    rolled = (
        Instruction(op, (*words[:2], 2) if op == "LoopMerge" else words) for op, words in module.instructions
    )
    assert is_patched(spirv, bytes(Module(module.header, rolled)))
    assert other[:20] == spirv[:20] and not is_patched(other, spirv) and not is_patched(spirv[:-8], spirv)


def test_llamas_kernels_have_their_names_and_their_weights_a_type(llama, tmp_path):
    recording = vkkit.record(llama.bench, tmp_path / "run.vkrec", env=llama.env)
    assert all(one.origin.startswith("the symbol") for one in recording.kept)
    weights = {
        (one.tensor_type.name.lower(), one.data.tobytes()) for one in gguf.GGUFReader(llama.model).tensors
    }
    typed = [one.case.arguments["binding0"] for one in recording.kept if one.name.startswith("mul_mat_vec_q")]
    assert {one.dtype for one in typed} == {"q4_k", "q6_k"}
    assert all((one.dtype, one.tobytes()) in weights for one in typed)

    first = next(one for one in recording.kept if one.name.startswith("mul_mat_vec_q4_k"))
    assert "rte16" in first.kernel.float_controls  # so the module is not the symbol's, byte for byte
    shaped = first.with_tensors(binding0=("q4_k", (-1, 256)))
    assert vkkit.check(shaped.with_reference(lambda binding0, binding1: binding0 @ binding1)).ok


def test_block_types_are_whole_words_of_a_name():
    assert block_types_in("mul_mat_vec_q4_K_q8_1_f32") == ["q4_k", "q8_1"]
    assert block_types_in("dequant_iq2_xxs") == ["iq2_xxs"] and not block_types_in("seq4_0 q4_0x")


def test_a_folder_names_the_profile_and_gives_glsl_with_the_programs_constants(client, tmp_path):
    recording = vkkit.record(client("constants"), tmp_path / "run.vkrec", sources=SHADERS)
    dispatch = recording.dispatches[1]
    assert dispatch.source_match.kind == "module" and dispatch.kernel.path == SHADERS / "constants.comp"
    assert dict(dispatch.kernel.constants) == {0: 16, 1: 3.0, 2: 1, 3: 7 << 32}
    assert dispatch.kernel.groups == (4, 1, 1) and dispatch.case.arguments["n"] == 64
    np.testing.assert_array_equal(vkkit.run(dispatch, dispatch.case)["dst"], -3 * RAMP + 7)
    assert vkkit.check(dispatch.binary, dispatch.case).ok
    assert pickle.loads(pickle.dumps(recording)).dispatches[1].kernel.path == dispatch.kernel.path

    # The file has the names, but nothing that leads to the sources.
    reopened = vkkit.read(tmp_path / "run.vkrec").dispatches[1]
    assert (reopened.name, reopened.source_match.kind, reopened.kernel.files) == ("constants", "none", {})
    assert str(SHADERS) not in json.dumps(json.loads(zipfile.ZipFile(recording.path).read("recording.json")))


def test_sources_name_a_recording_that_is_opened_later(recorded, client, tmp_path):
    plain = recorded("unnamed")
    by_binary = vkkit.read(plain.path, sources=client("unnamed")[2])
    assert [row["kernel"] for row in by_binary.rows] == ["scale"] and plain.rows[0]["kernel"] != "scale"
    assert (
        by_binary.kept[0].origin == "the source scale.spv" and by_binary.kept[0].source_match.kind == "none"
    )
    by_binary.save(tmp_path / "named.vkrec")
    assert vkkit.read(tmp_path / "named.vkrec").dispatches[2].name == "scale"
    assert recorded("vulkan-1.0").with_sources(SHADERS).kept[0].source_match.kind == "module"


def test_a_manifest_gives_the_variant_with_its_defines(recorded, shaders):
    manifest = shaders("op.comp", "+ offset", "SIGN offset") / "ops.toml"
    choices = 'minus = { defines = { SIGN = "-" } }, plus = { defines = { SIGN = "+" } }'
    manifest.write_text(f'[[shader]]\nsource = "op.comp"\nproduct = {{ sign = {{ {choices} }} }}\n')
    dispatch = recorded("unnamed").with_sources([manifest]).kept[0]
    assert (dispatch.name, dispatch.kernel.defines, dispatch.source_match.kind) == (
        "op_plus",
        {"SIGN": "+"},
        "module",
    )


def test_a_checkout_gives_its_variant(tmp_path):
    root = lookalike.make(tmp_path / "ggml")
    script = f"import vkkit; vkkit.ggml.Checkout({str(root)!r}).op('relu_f32')([-1.0, 2.0], device='vulkan')"
    recording = vkkit.record([sys.executable, "-c", script], tmp_path / "run.vkrec")
    for source in (root, vkkit.ggml.Checkout(root)):
        dispatch = recording.with_sources(source).kept[0]
        assert (dispatch.name, dispatch.source_match.kind) == ("relu_f32", "module")
        assert dispatch.kernel.defines["A_TYPE"] == "float" and "rte16" in dispatch.kernel.float_controls
    np.testing.assert_array_equal(vkkit.run(dispatch, dispatch.case)["data_d"][:2], [0, 2])


@pytest.mark.parametrize(
    ("old", "new", "kind", "words"),
    [
        ("src[i] * k + offset", "offset + k * src[i]", "results", "exactly the recorded results"),
        ("src[i] * k + offset", "(src[i] + offset / k / 3 * 3.0000005) * k", "results", "within rounding"),
        ("+ offset", "- offset", "different", "its results differ"),
        ("i < n", "i + 1 < n", "different", "dispatch 0"),
        ("= 32", "= 64", "different", "local size: 64 x 1 x 1, and 32 x 1 x 1 in the recording"),
        ("binding = 1", "binding = 2", "different", "bindings used: 0 2, and 0 1"),
        ("void main", "vod main", "different", "does not compile"),
    ],
)
def test_other_code_is_the_kernel_only_if_it_gives_the_results(recorded, shaders, old, new, kind, words):
    first, *_, last = recorded("plain").with_sources(shaders("scale.comp", old, new)).dispatches
    assert first.source_match.kind == kind and words in str(first.source_match)
    assert not last.kept and last.source_match.reason == first.source_match.reason
    if kind == "results":
        assert new in first.kernel.source
    else:
        with pytest.warns(UserWarning, match="stays the recorded binary"):
            assert first.kernel is first.binary and "binding0" in first.case.arguments


def test_a_source_is_not_taken_on_trust_where_nothing_was_kept(client, shaders, tmp_path):
    folder = shaders("scale.comp", "+ offset", "- offset")
    (dispatch, *_) = vkkit.record(
        client("plain"), tmp_path / "a.vkrec", keep="none", sources=folder
    ).dispatches
    assert dispatch.source_match.kind == "unverified" and "- offset" in dispatch.source_match.kernel.source


def test_without_a_name_one_shader_alone_must_give_the_results(recorded, shaders):
    shaders("wrong.comp", "+ offset", "- offset")
    folder = shaders("right.comp", "src[i] * k + offset", "offset + k * src[i]")
    assert recorded("unnamed").with_sources(folder).kept[0].kernel.path.name == "right.comp"
    shaders("twin.comp", "src[i] * k + offset", "offset + src[i] * k")
    match = recorded("unnamed").with_sources(folder).kept[0].source_match
    assert (match.kind, match.kernel) == ("unverified", None) and "right, twin" in match.reason


@pytest.mark.parametrize("flags", [["--target-env=vulkan1.0"], ["--target-env=vulkan1.2", "-O"]])
def test_a_module_with_debug_information_gives_its_name_and_its_text(client, tmp_path, flags):
    recording = vkkit.record(client_with(client, tmp_path, "-g", *flags), tmp_path / "run.vkrec")
    dispatch = recording.kept[0]
    assert dispatch.name == "scale" and "with_source()" in dispatch.source_match.reason
    opened = dispatch.with_source()
    assert "uniform Push" in opened.kernel.source and opened.source_match.kind in ("module", "results")
    assert recording.with_sources(SHADERS).kept[0].source_match.kind == "module"


def test_text_in_a_module_reads_none_of_our_files(client, shaders, tmp_path):
    secret = tmp_path / "secret.glsl"
    secret.write_text("private")
    inactive = f'#if 0\n#include "{secret}"\n#endif\n// #include "{secret}"\nvoid main'
    shader = shaders("scale.comp", "void main", inactive) / "scale.comp"
    recording = vkkit.record(client_with(client, tmp_path, "-g", shader=shader), tmp_path / "run.vkrec")
    opened = recording.kept[0].with_source()
    assert list(opened.kernel.files) == ["<source>"] and opened.kernel.path is None and vkkit.check(opened).ok


def test_supplied_glsl_is_the_kernel_even_when_it_is_wrong(recorded):
    dispatch, text = recorded("unnamed").kept[0], SCALE.replace("+ offset", "SIGN offset")
    right, wrong = (dispatch.with_source(text, defines={"SIGN": one}, include_dirs=SHADERS) for one in "+-")
    assert right.source_match.kind == "module" and vkkit.check(right).ok and "src" in right.case.arguments
    assert wrong.source_match.kind == "different" and not vkkit.check(wrong).ok
    with pytest.raises(vkkit.UsageError, match="the output binding1 is not bound"):
        vkkit.check(dispatch.with_source("#version 450\nvoid main() {}"))
    with pytest.raises(vkkit.UsageError, match="carries no GLSL"):
        dispatch.with_source()


def test_a_view_that_the_glsl_never_uses_gives_no_type(recorded, shaders):
    unused = "struct Block { float d[2]; uint q; uint r[3]; };\n"
    unused += "layout(binding = 0) readonly buffer Packed { Block src_packed[]; };\nlayout(binding = 0)"
    folder = shaders("views.comp", "layout(binding = 0)", unused)
    dispatch = recorded("unnamed").kept[0]
    assert dispatch.with_source(folder / "views.comp").case.arguments["src"].dtype == "f32"


def test_glsl_need_not_declare_the_programs_constants(recorded, tmp_path):
    dispatch = recorded("constants").kept[0]
    source = SCALE.replace("_x = 32", "_x_id = 0").replace("* k + offset", "* 2 + 5")
    report = vkkit.check(dispatch.kernel.replace(source=source, include_dirs=SHADERS), dispatch.case)
    report.save(tmp_path / "report.json")
    assert report.ok and vkkit.read(tmp_path / "report.json").kernel.compile().interface.local_size == (
        64,
        1,
        1,
    )
    with pytest.raises(vkkit.UsageError, match="no specialization constant 9"):
        report.kernel.replace(constants={9: 1}).compile()


def test_shapes_and_references_outlast_a_change_of_names(recorded):
    dispatch = (
        recorded("unnamed").kept[0].with_tensors(binding0=("f32", (8, -1)), binding1=(np.float32, (8, 8)))
    )
    right = dispatch.with_reference(lambda binding0, push0: binding0 * push0 + 1).with_source(
        SHADERS / "scale.comp"
    )
    np.testing.assert_array_equal(right.case.expected["dst"], (2 * RAMP + 1).reshape(8, 8))
    assert right.case.expected["dst"].dtype == np.float64 and vkkit.check(right).ok
    assert not vkkit.check(right.with_reference(lambda **values: {"dst": values["src"].T * 2 + 1})).ok


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda one: one.with_tensors(x=("f32", 64)), "It has: binding0, binding1"),
        (lambda one: one.with_tensors(binding0="f32"), "a type and a shape"),
        (lambda one: one.with_tensors(binding0=("f32", (4, 8))), "256 bytes, or 64 of f32"),
        (lambda one: one.with_tensors(binding0=("f32", (5, -1))), "not the shape"),
        (lambda one: one.with_tensors(binding0=("q4_0", -1)), "no multiple of q4_0's 18"),
        (lambda one: one.with_reference(lambda x: x), "takes x, but the case has only"),
        (lambda one: one.with_reference(RAMP), "is a function"),
        (lambda one: one.with_reference(lambda binding0: {}), "dict of outputs"),
        (lambda one: one.with_reference(lambda: {"binding0": RAMP}), "the outputs are: binding1"),
        (lambda one: one.with_reference(lambda: RAMP[:9]), "has the shape"),
        (lambda one: one.with_source(b"void main"), "a path or GLSL"),
    ],
)
def test_a_wrong_statement_is_refused(recorded, misuse, words):
    with pytest.raises(vkkit.UsageError, match=words):
        misuse(recorded("unnamed").kept[0])


def test_a_wrong_source_is_refused_before_the_program_runs(tmp_path):
    (tmp_path / "empty").mkdir()
    os.mkfifo(tmp_path / "pipe.spv")
    unbuilt = lookalike.make(tmp_path / "ggml", built=False)
    for source, error in [
        (tmp_path / "missing", vkkit.FileError),
        (tmp_path / "empty", vkkit.FileError),
        (tmp_path / "pipe.spv", vkkit.FileError),
        (unbuilt, vkkit.SetupError),
        ([3], vkkit.UsageError),
    ]:
        with pytest.raises(error):
            vkkit.record(["touch", str(tmp_path / "ran")], tmp_path / "run.vkrec", sources=source)
    assert not (tmp_path / "ran").exists()
