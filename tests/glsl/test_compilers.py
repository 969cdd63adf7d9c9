"""Each compiler, on includes, options and mistakes."""

import os

import numpy as np
import pytest
from samples import SCALE, SCALES, passes, scale

import vkkit
from vkkit import Case, Kernel
from vkkit.glsl.source import MAX_FILES, MAX_INCLUDE_DEPTH, MAX_SOURCE_BYTES
from vkkit.spirv.module import Module

HEAD = "#version 450\n#extension GL_GOOGLE_include_directive : require\n"
MAIN = "layout(binding = 0) buffer Target { int dst[]; };\nvoid main() { dst[0] = VALUE; }\n"


@pytest.fixture(params=["shaderc", "glslc"])
def compiler(request):
    return request.param


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / next(iter(files))


def including(name):
    return f"{HEAD}#include {name}\n{MAIN}"


def value(kernel):
    return vkkit.run(kernel, Case(dst=vkkit.empty(1, "i32")))["dst"][0]


def diagnostics(kernel):
    with pytest.raises(vkkit.CompileError) as caught:
        kernel.compile()
    return caught.value.diagnostics


@pytest.mark.parametrize("name", ["shaderc", "glslc", "naga"])
def test_includes_defines_and_constants_reach_the_device(tmp_path, name):
    main = write(
        tmp_path,
        {
            "ops/main.comp": including('"parts/sum.glsl"'),
            "ops/parts/sum.glsl": '#include "../../beside.glsl"\n#include <far.glsl>\n'
            "layout(constant_id = 3) const int SET = 0;\n#define VALUE TWICE(BESIDE + FAR + GIVEN) + SET\n",
            "beside.glsl": "#define BESIDE 1",
            "library/far.glsl": "#define FAR 20",
            "ops/parts/far.glsl": "#error angle brackets do not look beside the file",
        },
    )
    defines = {"GIVEN": 300, "TWICE(x)": "(2 * (x))"}
    kernel = Kernel(main, compiler=name, include_dirs=tmp_path / "library", defines=defines)
    assert value(kernel.replace(constants={"SET": 4000})) == 4642


def test_shaderc_and_glslc_give_the_same_binary():
    assert scale(compiler="shaderc").compile().spirv == scale(compiler="glslc").compile().spirv


def test_naga_has_glslangs_interface_and_runs_on_wgpu_alone():
    kernel = scale(compiler="naga")
    assert kernel.compile().interface == scale().compile().interface
    assert passes(vkkit.check(kernel, SCALES.at())).device.backend == "wgpu"
    with pytest.raises(vkkit.UnsupportedError, match="only the wgpu back end"):
        vkkit.check(kernel, SCALES.at(), device="vulkan")


def test_what_only_naga_refuses_is_a_compile_error():
    extension = "#version 450\n#extension GL_EXT_shader_explicit_arithmetic_types : require"
    kernel = Kernel(source=SCALE.replace("#version 450", extension).replace("* k", "* int8_t(k)"))
    with pytest.raises(vkkit.CompileError, match="naga"):
        vkkit.check(kernel.replace(compiler="naga"), SCALES.at())


def test_target_optimisation_and_debug_information(compiler, tmp_path):
    main = write(tmp_path, {"main.comp": including('"f.glsl"'), "f.glsl": "\nint f() { return 7; }"})
    kernel = Kernel(main, compiler=compiler, defines={"VALUE": "f()"})
    assert Module.parse(kernel.replace(target="vulkan1.0").compile().spirv).version == (1, 0)
    optimised = kernel.replace(target="vulkan1.3", optimize=True).compile()
    module = Module.parse(optimised.spirv)
    assert module.version == (1, 6) and not module.ops & {"Name", "FunctionCall"}
    assert optimised.interface.bindings[0].names == ("dst", "Target")
    lines = kernel.replace(debug=True).compile().disassembly()
    assert [line[1:] for line in lines if "OpReturnValue" in line.text] == [(str(tmp_path / "f.glsl"), 2)]
    assert [line[1:] for line in lines if "OpStore" in line.text] == [(str(main), 5)]


def test_an_error_inside_an_include_has_its_file_line_and_text(compiler, tmp_path):
    text = "// 日本語\n\nint f() { return missing; }\n"
    main = write(tmp_path, {"main.comp": including('"mes données/f.glsl"'), "mes données/f.glsl": text})
    first = diagnostics(Kernel(main, compiler=compiler, defines={"VALUE": 1}))[0]
    assert (first.file, first.line) == (str(tmp_path / "mes données/f.glsl"), 3)
    assert "'missing' : undeclared" in first.message and first.source_line == "int f() { return missing; }"


def test_a_warning_stays_with_the_binary_when_it_comes_from_the_cache(compiler):
    kernel = scale("450\n", "450\n#extension GL_NO_such_thing : enable\n", compiler=compiler)
    for _ in range(2):
        (warning,) = kernel.compile().warnings
        assert (warning.severity, warning.line) == ("warning", 2)


def test_a_missing_include_is_an_error_only_where_it_is_reached(compiler):
    source = f'{HEAD}#ifdef WANTED\n#include "absent.glsl"\n#endif\n{MAIN}'
    kernel = Kernel(source=source, compiler=compiler, defines={"VALUE": 1})
    assert value(kernel) == 1
    first = diagnostics(kernel.replace(defines={"WANTED": 1}))[0]
    assert first.line == 4 and "include_dirs: absent.glsl" in first.message


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize(
    ("content", "cause"),
    [("// é".encode("latin-1"), "bad.glsl:1 is not UTF-8"), (b" " * (MAX_SOURCE_BYTES + 1), "the limit of")],
    ids=["Latin-1", "too large"],
)
def test_an_unreadable_include_is_an_error_only_where_it_is_reached(
    compiler, tmp_path, content, cause, absolute
):
    line = f'#include "{tmp_path / "bad.glsl" if absolute else "bad.glsl"}"\n'
    source = f"{HEAD}// {line}/*\n{line}*/\n#ifdef WANTED\n{line}#endif\n{MAIN}"
    main = write(tmp_path, {"main.comp": source, "bad.glsl": content})
    kernel = Kernel(main, compiler=compiler, defines={"VALUE": 1})
    assert value(kernel) == 1 and list(kernel.files) == [str(main)]
    with pytest.raises(vkkit.FileError, match=cause):
        kernel.replace(defines={"WANTED": 1}).snapshot().compile()
    assert "undeclared" in diagnostics(kernel.replace(defines={"VALUE": "unknown"}))[0].message


@pytest.mark.parametrize("times", [1, 2])
def test_a_cycle_of_includes_is_named_unless_it_has_a_guard(compiler, tmp_path, times):
    main = write(tmp_path, {"main.comp": including('"a.glsl"'), "a.glsl": '#include "a.glsl"\n' * times})
    kernel = Kernel(main, compiler=compiler)
    assert "cycle" in diagnostics(kernel)[0].message
    write(tmp_path, {"a.glsl": '#ifndef VALUE\n#define VALUE 5\n#include "a.glsl"\n#endif\n'})
    assert value(kernel) == 5


def test_includes_nest_up_to_the_limit(compiler, tmp_path):
    files = {f"{depth}.glsl": f'#include "{depth + 1}.glsl"\n' for depth in range(MAX_INCLUDE_DEPTH)}
    write(tmp_path, files | {f"{MAX_INCLUDE_DEPTH}.glsl": "#define VALUE 9\n"})
    assert value(Kernel(source=including('"1.glsl"'), include_dirs=tmp_path, compiler=compiler)) == 9
    deeper = Kernel(source=including('"0.glsl"'), include_dirs=tmp_path, compiler=compiler)
    assert f"over {MAX_INCLUDE_DEPTH} deep" in diagnostics(deeper)[0].message


def test_too_much_source_is_refused(tmp_path):
    padded = SCALE + " " * MAX_SOURCE_BYTES
    many = {f"{i}.glsl": "" for i in range(MAX_FILES)}
    main = write(tmp_path, {"main.comp": HEAD + "".join(f'#include "{name}"\n' for name in many), **many})
    for kernel in (Kernel(source=padded), Kernel(write(tmp_path, {"big.comp": padded})), Kernel(main)):
        with pytest.raises(vkkit.Error, match="the limit of"):
            kernel.compile()


SAVED = {
    "BOM": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "comments": lambda text: f"// Größe, 大小, 🙂\n{text}/* fin\u2028é */\n",
    "no final newline": str.rstrip,
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_compiles_the_same_however_it_was_saved(compiler, tmp_path, form):
    files = {"main é.comp": including('"value.glsl"'), "value.glsl": "#define VALUE \\\n 3\n"}
    clean = Kernel(write(tmp_path / "clean", files)).compile()
    saved = write(tmp_path / "Mes données (2)", {name: SAVED[form](text) for name, text in files.items()})
    assert Kernel(saved, compiler=compiler).compile().spirv == clean.spirv


def test_a_path_need_not_be_unicode(compiler, tmp_path):
    files = {"main.comp": including('"value.glsl"'), "value.glsl": "#define VALUE 3\n"}
    assert value(Kernel(write(tmp_path / os.fsdecode(b"caf\xe9"), files), compiler=compiler)) == 3


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_another_encoding_is_named_as_the_cause(tmp_path, encoding):
    with pytest.raises(vkkit.Error, match=r"main.comp:\d+ is not UTF-8"):
        Kernel(write(tmp_path, {"main.comp": (SCALE + "// é").encode(encoding)})).compile()


@pytest.mark.parametrize("source", ["", "void main() {}", "#version\n", "#version 140\nvoid main() {}"])
def test_text_with_no_usable_version_is_one_line_of_error(source, capfd):
    (only,) = diagnostics(Kernel(source=source))
    assert "#version 450" in only.message and capfd.readouterr() == ("", "")


def test_long_expressions_and_odd_comments_do_no_harm():
    long = "+".join(["src[i]"] * 20_000)
    assert len(scale("src[i] * k", long).compile().spirv) > 20_000
    kernel = scale("void", "// #" + "/**/" * 60 + "x\n// " + "#/*" * 5000 + "\nvoid")
    passes(vkkit.check(kernel, Case(src=np.ones(3), n=3, k=2).expect(dst=[2, 2, 2])))
