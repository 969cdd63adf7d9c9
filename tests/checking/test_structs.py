"""Outputs that are arrays of structs."""

import pickle

import numpy as np
import pytest
from samples import buffers, kinds, passes, shader

import vkkit
from vkkit.testing import load_case, save_case
from vkkit.workbench.tabs.output import OutputTab

N = 64
X = np.linspace(1, 2, N, dtype=np.float32)
HIT = "struct Hit { vec3 place; uint id; float score; };\n"
STORE = "hits[i] = Hit(vec3(src[i], 2, 3), i, src[i] / 3);"
PADDED = np.dtype(
    {
        "names": ["place", "id", "score"],
        "formats": ["3f4", "u4", "f4"],
        "offsets": [0, 12, 16],
        "itemsize": 32,
    }
)


def hits_kernel(body=STORE, **settings):
    return shader(HIT + buffers(src="float", hits="Hit"), body, **settings)


def reference(x=X, dtype=(("score", "f8"), ("id", "i8"), ("place", "3f8"))):
    wanted = np.zeros(x.size, dtype if isinstance(dtype, np.dtype) else list(dtype))
    wanted["place"], wanted["id"], wanted["score"] = (0, 2, 3), np.arange(x.size), x.astype(np.float64) / 3
    wanted["place"][:, 0] = x
    return wanted


CASE = vkkit.Case(src=X).expect(hits=reference())


@pytest.mark.parametrize("backend", ["wgpu", "vulkan", "sim"])
def test_a_reference_needs_only_the_names_of_the_members(backend):
    report = passes(vkkit.check(hits_kernel(), CASE, device=backend))
    found = {name: (output.dtype, output.shape) for name, output in report.outputs.items()}
    assert found == {"hits.place": ("f32", (N, 3)), "hits.id": ("u32", (N,)), "hits.score": ("f32", (N,))}
    assert not report.warnings


def test_run_gives_a_structured_array():
    for case in (
        CASE,
        vkkit.Case(src=X, hits=vkkit.empty(N, PADDED)),
        vkkit.Case(src=X, hits=np.zeros(N, PADDED)),
    ):
        hits = vkkit.run(hits_kernel(), case)["hits"]
        assert hits.dtype == PADDED
        assert hits["id"].tolist() == list(range(N)) and np.array_equal(hits["place"][:, 0], X)


def test_a_wrong_or_unwritten_member_is_named():
    (wrong,) = vkkit.check(hits_kernel(STORE + "if (i == 5) hits[i].place.z = 4;"), CASE).findings
    assert (wrong.kind, wrong.tensor, wrong.figures["index"]) == ("mismatch", "hits.place", (5, 2))
    partly = hits_kernel(
        "hits[i].place = vec3(src[i], 2, 3); hits[i].score = src[i] / 3; if (i < 9) hits[i].id = i;"
    )
    (left,) = vkkit.check(partly, CASE).findings
    assert (left.kind, left.tensor, left.figures["count"]) == ("unwritten", "hits.id", N - 9)
    with pytest.raises(vkkit.ShaderError, match=r"hits\.id: 55 of 64"):
        vkkit.run(partly, CASE)


def test_each_field_has_its_own_tolerance():
    coarse = hits_kernel(STORE + "hits[i].score += 1e-3;")
    passes(vkkit.check(coarse, CASE.within(atol=2e-3, output="hits.score")))
    passes(vkkit.check(coarse, CASE.within(atol=2e-3, output="hits")))
    assert kinds(vkkit.check(coarse, CASE.within(atol=2e-3, output="hits.place"))) == {"mismatch"}
    with pytest.raises(vkkit.UsageError, match=r"hits\.score"):
        vkkit.check(coarse, CASE.within(atol=1, output="hits.scor"))


def test_a_member_with_no_reference_is_a_warning_and_padding_is_none():
    report = passes(vkkit.check(hits_kernel(), vkkit.Case(src=X).expect(hits=reference()[["id", "place"]])))
    assert report.warnings == ("hits.score: not compared, as there is no reference",)
    spelled_out = reference(dtype=[("place", "3f4"), ("id", "u4"), ("score", "f4"), ("pad", "3u4")])
    case = vkkit.Case(src=X).expect(hits=spelled_out)
    report = passes(vkkit.check(hits_kernel(), case))
    assert report.warnings == ("hits.pad: not compared, as there is no such member",)
    case = vkkit.Case(src=X, hits=vkkit.empty(like=spelled_out)).expect(hits=spelled_out)
    assert not passes(vkkit.check(hits_kernel(), case)).warnings


def test_a_struct_that_does_not_fit_is_refused_with_the_shaders_layout():
    swapped = np.zeros(N, [("id", "u4"), ("place", "3f4"), ("score", "f4"), ("pad", "3u4")])
    for case in (
        vkkit.Case(src=X, hits=swapped),
        vkkit.Case(src=X).expect(hits=np.zeros(N, [("place", "3f4"), ("scor", "f4")])),
    ):
        with pytest.raises(vkkit.UsageError, match=r"id: u32 at 12, score: f32 at 16; 32 bytes"):
            vkkit.run(hits_kernel(), case)
    with pytest.raises(vkkit.UsageError, match=r"holds hits\.place.* reference has hits$"):
        vkkit.check(hits_kernel(), vkkit.Case(src=X, hits=vkkit.empty(N, PADDED)).expect(hits=X))


def test_nested_structs_matrices_and_narrow_members(vulkan):
    declarations = "struct Part { float16_t d; int8_t q[2]; }; struct Whole { Part parts[2]; mat3 turn; };\n"
    body = """for (int k = 0; k < 2; k++)
        dst[i].parts[k] = Part(float16_t(i), int8_t[](int8_t(k), int8_t(-1)));
    dst[i].turn = mat3(i);"""
    wanted = np.zeros(N, [("parts", [("d", "f8"), ("q", "2i8")], 2), ("turn", "f8", (3, 3))])
    wanted["parts"]["d"], wanted["parts"]["q"] = np.arange(N)[:, None], [[0, -1], [1, -1]]
    wanted["turn"] = np.arange(N)[:, None, None] * np.eye(3)
    kernel, case = shader(declarations + buffers(dst="Whole"), body), vkkit.Case().expect(dst=wanted)
    assert list(passes(vkkit.check(kernel, case, device=vulkan)).outputs) == [
        "dst.parts.d",
        "dst.parts.q",
        "dst.turn",
    ]
    assert np.array_equal(vkkit.run(kernel, case, device=vulkan)["dst"]["turn"]["_"], wanted["turn"])


def test_a_view_of_structs_is_updated_in_place_and_its_gaps_are_guarded():
    base = reference(np.tile(X, 2), PADDED)
    wanted = base[::2].copy()
    wanted["id"] += 1
    case = vkkit.Case(hits=vkkit.view(base[::2])).expect(hits=wanted)
    passes(vkkit.check(shader(HIT + buffers(hits="Hit"), "hits[2 * i].id += 1;"), case))
    stray = shader(HIT + buffers(hits="Hit"), "hits[2 * i].id += 1; if (i == 0) hits[1].score = 9;")
    assert kinds(vkkit.check(stray, case)) == {"out-of-bounds-write"}


def test_cases_and_reports_are_saved_and_pickled(tmp_path):
    wide = np.zeros(2, [("half", vkkit.empty(1, "bf16").dtype.storage), ("flag", "?")])
    for case in (CASE, vkkit.Case(src=X, hits=vkkit.empty(N, PADDED)).expect(hits=vkkit.view(reference()))):
        save_case(case.given(wide=wide), tmp_path / "case")
        for copy in (load_case(tmp_path / "case"), pickle.loads(pickle.dumps(case))):
            report = passes(vkkit.check(hits_kernel(), copy))
    save_case(vkkit.Case(wide=wide), tmp_path / "case")
    assert load_case(tmp_path / "case").arguments["wide"].dtype == wide.dtype
    report.save(tmp_path / "report.json")
    assert vkkit.read(tmp_path / "report.json").outputs["hits.id"].size == N


def test_a_hunt_names_the_field_and_its_line():
    def make(draw, n):
        x = draw(n)
        return vkkit.Case(src=x).expect(hits=reference(x))

    family, guarded = vkkit.Family(make, n=(1, 500)), "if (i >= src.length()) return;" + STORE
    passes(vkkit.hunt(hits_kernel(guarded), family, budget=1))
    found = vkkit.hunt(hits_kernel(guarded + "hits[i].id &= 63u;"), family)
    assert (found.sizes, found.findings[0].tensor) == ({"n": 65}, "hits.id")
    assert found.findings[0].line


def test_a_chain_passes_structs_between_its_steps():
    def chain(body):
        second = shader(HIT + buffers(between="Hit", hits="Hit"), "hits[i] = between[i];")
        steps = {"first": hits_kernel(body).bind(hits="between"), "second": second}
        return vkkit.Chain(steps, {"between": vkkit.empty(N, PADDED)})

    passes(vkkit.check(chain(STORE), CASE))
    report = vkkit.check(chain("if (i < 60) " + STORE), CASE)
    assert {(found.kind, found.step) for found in report.findings} == {
        ("unwritten", "first"),
        ("mismatch", "first"),
    }
    reads = vkkit.debug(chain(STORE), CASE).trace("hits.score", 7).reads
    assert ("between.id", (7,), 7) in [(read.tensor, read.index, read.value) for read in reads]


def test_a_peer_may_return_structs():
    kernels = {
        "shader": hits_kernel(),
        "numpy": lambda src: reference(src),
        "wrong": lambda src: reference(-src),
    }
    entries = vkkit.compare(kernels, CASE, budget=0.05).cases[0].entries
    assert [bool(entry.problems) for entry in entries] == [False, False, True]


def test_the_workbench_shows_each_field():
    workbench = vkkit.edit(hits_kernel(STORE + "hits[i].id = 0;"), CASE)
    try:
        assert [found.tensor for found in workbench.report.findings] == ["hits.id"]
        shown = OutputTab(workbench._loop.evaluator.steps).show(workbench._loop.evaluation)
        assert (shown["name"], len(shown["choices"])) == ("hits.id", 3)
    finally:
        workbench.close()
