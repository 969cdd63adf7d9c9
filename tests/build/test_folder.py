import json
import shutil
import subprocess

import numpy as np
import pytest
from click.testing import CliRunner

import vkkit
from vkkit.build import build_folder
from vkkit.cli import main
from vkkit.native import find_program

SCALE = """#version 450
#include "factor.glsl"
layout(local_size_x = 4) in;
layout(binding = 0) buffer X { float x[]; };
void main() { x[gl_GlobalInvocationID.x] *= FACTOR; }
"""
EMPTY = "#version 450\nvoid main() {}\n"


class Project:
    def __init__(self, root):
        self.root, self.shaders, self.out = root, root / "my shädérs", root / "out dir"
        self.shaders.mkdir(parents=True)
        self.write("scale.comp", SCALE)
        self.write("factor.glsl", "#ifndef FACTOR\n#define FACTOR 2.0\n#endif\n")
        self.write("idle.comp", EMPTY)

    def write(self, name, text):
        (self.shaders / name).write_bytes(text.encode())

    def build(self, **options):
        return build_folder(self.shaders, self.out, self.out / "all.hpp", self.out / "all.cpp", **options)

    def command(self, *more):
        paths = {"input-dir": self.shaders, "output-dir": self.out}
        paths |= {"target-hpp": self.out / "all.hpp", "target-cpp": self.out / "all.cpp"}
        return CliRunner().invoke(main, ["build", *(f"--{k}={v}" for k, v in paths.items()), *more])

    def state(self):
        return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in self.out.iterdir()}

    def factor_of(self, name):
        case = vkkit.Case(x=np.ones(4, "f4")).expect(x=np.zeros(4))
        return vkkit.run(vkkit.Kernel(self.out / f"{name}.spv").bind({0: "x"}), case)["x"][0]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_every_shader_is_built_and_runs(project):
    assert project.build().variants == ("idle", "scale")
    assert project.factor_of("scale") == 2
    header = (project.out / "all.hpp").read_text()
    assert "extern const unsigned char scale_data[];" in header
    assert "extern const uint64_t scale_len;" in header
    assert "#define VKKIT_HAS_NV_COOPERATIVE_MATRIX2 1" in header


def test_modules_are_those_of_glslc(project):
    project.build()
    flags = ["-fshader-stage=compute", "--target-env=vulkan1.2", "-O", "-o", "-"]
    direct = subprocess.check_output([find_program("glslc"), *flags, project.shaders / "scale.comp"])
    assert (project.out / "scale.spv").read_bytes() == direct
    assert project.build(glslc=find_program("glslc")).written == ()


def test_a_rebuild_touches_only_what_changed(project):
    project.build(split=True)
    before = project.state()
    assert project.build(split=True).compiled == ()
    assert project.state() == before
    project.write("factor.glsl", "// a comment\n#define FACTOR 2.0\n")
    again = project.build(split=True)
    assert (again.compiled, again.written) == (("scale",), ())
    project.write("factor.glsl", "#define FACTOR 3.0\n")
    assert {path.name for path in project.build(split=True).written} == {"scale.spv", "scale.comp.cpp"}
    assert project.factor_of("scale") == 3


@pytest.mark.parametrize("name", ["scale.spv", "all.cpp", "all.hpp", ".all.hpp.json"])
@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("[1]")])
def test_damaged_outputs_are_made_again(project, name, damage):
    project.build()
    good = project.state()
    damage(project.out / name)
    project.build()
    assert all(project.state()[name][0] == good[name][0] for name in good if not name.startswith("."))


def test_a_failure_lists_every_error_and_changes_nothing(project):
    project.build()
    before = project.state()
    project.write("factor.glsl", "#define FACTOR 5.0\n")
    project.write("one.comp", "#version 450\nvoid main() { first; }\n")
    project.write("two.comp", "#version 450\n\nvoid main() { second; }\n")
    done = project.command()
    assert done.exit_code == 2
    assert f"{project.shaders / 'one.comp'}:2: error: 'first'" in done.stderr
    assert f"{project.shaders / 'two.comp'}:3: error: 'second'" in done.stderr
    assert project.state() == before


def test_an_output_that_cannot_be_written_changes_nothing(project):
    project.build()
    before = project.state()
    project.write("factor.glsl", "#define FACTOR 5.0\n")
    with pytest.raises(vkkit.Error, match="cannot write"):
        build_folder(
            project.shaders, project.out, project.out / "all.hpp", project.shaders / "idle.comp/x.cpp"
        )
    assert project.state() == before


@pytest.mark.parametrize("debug", [False, True])
def test_outputs_do_not_depend_on_place_or_line_endings(tmp_path, debug):
    here, there = Project(tmp_path / "here"), Project(tmp_path / "far" / "there")
    there.write("scale.comp", "\ufeff" + SCALE.replace("\n", "\r\n"))
    here.build(debug=debug, jobs=1)
    there.build(debug=debug, jobs=4)
    for name in ("scale.spv", "all.hpp", "all.cpp"):
        assert (here.out / name).read_bytes() == (there.out / name).read_bytes()
    assert (b"factor.glsl" in (here.out / "scale.spv").read_bytes()) == debug


def test_cleaning_removes_only_its_own_stale_files(project):
    project.build()
    (project.out / "mine.spv").write_text("keep")
    (project.shaders / "idle.comp").unlink()
    assert project.command("--no-clean").exit_code == 0
    assert (project.out / "idle.spv").exists()
    assert "idle" not in (project.out / "all.hpp").read_text()
    project.build()
    assert sorted(path.name for path in project.out.glob("*.spv")) == ["mine.spv", "scale.spv"]


def test_depfile_names_the_includes(project):
    project.build()
    rule = (project.out / "all.cpp.d").read_text().replace("\\\n", "").splitlines()[0]
    assert rule.startswith(str(project.out / "all.cpp").replace(" ", "\\ ") + ":")
    assert str(project.shaders / "factor.glsl").replace(" ", "\\ ") in rule


def test_odd_files(project):
    project.write("2d-blur.comp", '#version 450\n#include "part.comp"\nvoid main() { part(); }\n')
    project.write("part.comp", "void part() {}\n")
    project.write("._scale.comp", "\0\5")
    assert project.build().variants == ("_2d_blur", "idle", "scale")


def test_manifest_products(project):
    project.write("shaders.toml", """
        version = 1
        exclude = ["idle*"]
        [[shader]]
        source = "scale.comp"
        product.FACTOR = [3, 0.5]
        [[shader]]
        source = "scale.comp"
        name = "times_{size}{build}"
        defines = { FACTOR = 1 }
        product.size.big = { defines = { FACTOR = "(10.0 * 10.0)" } }
        product.build."" = {}
        product.build._plain = { flags = ["-O0", "--target-env=vulkan1.0"] }
        product.build._small = { flags = ["-Os", "-Werror", "-DFACTOR=7"] }
    """)  # fmt: skip
    factors = {name: project.factor_of(name) for name in project.build().variants}
    assert factors == {
        "scale_3": 3,
        "scale_0_5": 0.5,
        "times_big": 100,
        "times_big_plain": 100,
        "times_big_small": 7,
    }
    assert (project.out / "times_big_plain.spv").read_bytes()[4:8] == b"\0\0\1\0"  # SPIR-V 1.0


ENTRY = '[[shader]]\nsource = "scale.comp"\n'


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ("version = 2", "reads version 1"),
        ("[[shader]", "line 1"),
        ("[[shaders]]", "unknown key 'shaders'"),
        ("[shader]", "must be a list"),
        ('[[shader]]\nsource = "gone.comp"', "no file"),
        (ENTRY + 'name = "idle"', "are named idle"),
        (ENTRY + 'name = "x_{VEC}"', "not in its product"),
        (ENTRY + "product.VEC = []", "not empty"),
        (ENTRY + "product.type.f32 = { TYPE = 1 }", "unknown key 'TYPE'"),
        (ENTRY + 'flags = ["-o", "x"]', "cannot have the flag"),
        (ENTRY + 'defines = { A = "1\\n2" }', "one line"),
        (ENTRY + 'requires = ["bf16"]', "GLSL extension"),
        (ENTRY + "".join(f"product.A{i} = [1, 2]\n" for i in range(40)), "limit of 100,000"),
    ],
)
def test_bad_manifests_are_named(project, manifest, message):
    project.write("shaders.toml", manifest)
    with pytest.raises(vkkit.Error, match=message):
        project.build()


def test_variants_that_the_compiler_cannot_build_are_skipped(project):
    project.write("shaders.toml", ENTRY + 'requires = ["GL_EXT_bfloat16", "GL_EXT_of_the_future"]')
    done = json.loads(project.command("--json").stdout)
    assert (done["variants"], done["skipped"]) == (["idle"], {"scale": ["GL_EXT_of_the_future"]})
    assert "#define VKKIT_HAS_EXT_OF_THE_FUTURE 0" in (project.out / "all.hpp").read_text()


def test_a_probed_extension_needs_no_manifest_but_a_mistyped_one_fails(project, monkeypatch):
    project.write("new.comp", "#version 450\n#extension GL_EXT_of_the_future : require\nvoid main() {}\n")
    with pytest.raises(vkkit.CompileError, match="GL_EXT_of_the_future"):
        project.build()
    monkeypatch.setattr("vkkit.build.folder.PROBES", ("GL_EXT_of_the_future",))
    assert "skipped new: the compiler lacks GL_EXT_of_the_future" in project.command().stdout


def test_wrong_calls(project):
    assert "not a program" in project.command("--glslc", str(project.root / "none")).stderr
    shutil.rmtree(project.shaders)
    assert "is not a folder" in project.command().stderr
    project.shaders.mkdir()
    assert "has no *.comp" in project.command().stderr
    assert not project.out.exists()
