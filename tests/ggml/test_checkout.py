import os
import shutil

import numpy as np
import pytest
from ggml.lookalike import git, make

import vkkit
from vkkit.ggml import Checkout

QUICK = {"budget": 0.05}


def test_variants_come_from_the_generator(pristine):
    listed = (pristine.shaders / "variants.txt").read_text().splitlines()
    assert list(pristine.variants) == sorted(line.split()[0] for line in listed)
    variant = pristine.variants["cpy_f32_f16"]
    assert variant.source == pristine.path / "ggml/src/ggml-vulkan/vulkan-shaders/unary.comp"
    assert variant.defines == {"FUNCTION": "same", "A_TYPE": "float", "D_TYPE": "float16_t"}
    assert variant.flags == ("--target-env=vulkan1.2", "-O")
    assert "20 variants, 17 with a reference" in repr(pristine)


def test_listing_leaves_the_checkout_as_it_was(checkout):
    (checkout.shaders / "unlisted.comp").touch()  # so that no other test's listing serves
    before = {path: path.stat().st_mtime_ns for path in checkout.path.rglob("*")}
    assert checkout.variants
    assert {path: path.stat().st_mtime_ns for path in checkout.path.rglob("*")} == before


def test_a_rebuilt_generator_is_asked_again(checkout):
    assert "relu_f32" in checkout.variants
    checkout.generator.write_text(checkout.generator.read_text().replace("\nrelu_f32", "\nrenamed_f32"))
    assert {"relu_f32", "renamed_f32"} & set(Checkout(checkout.path).variants) == {"renamed_f32"}


def test_a_generator_older_than_its_source_is_pointed_out(checkout):
    (checkout.shaders / "vulkan-shaders-gen.cpp").touch()
    os.utime(checkout.generator, (1, 1))
    with pytest.warns(UserWarning, match="older than its source"):
        assert checkout.variants


@pytest.mark.parametrize(
    ("script", "message"), [("echo no luck >&2; exit 3", "status 3: no luck"), ("true", "compiled no shader")]
)
def test_a_broken_generator(checkout, script, message):
    checkout.generator.write_text(f"#!/bin/sh\n{script}\n")
    with pytest.raises(vkkit.Error, match=message):
        checkout.op("relu_f32")


def test_a_build_elsewhere(checkout, tmp_path):
    build = shutil.move(checkout.path / "build", tmp_path / "far away")
    assert Checkout(checkout.path).generator is None
    assert "relu_f32" in Checkout(checkout.path, build).variants
    with pytest.raises(vkkit.Error, match="no built vulkan-shaders-gen"):
        Checkout(checkout.path, checkout.shaders)
    with pytest.raises(vkkit.Error, match="no checkout of ggml"):
        Checkout(build)


def test_without_a_build_a_shader_opens_by_hand(tmp_path):
    checkout = Checkout(make(tmp_path, built=False))
    assert "no build found" in repr(checkout)
    with pytest.raises(vkkit.Error, match="found no built vulkan-shaders-gen"):
        checkout.op("relu_f32")
    kernel = checkout.shader("reverse", {"A_TYPE": "float"})
    assert vkkit.check(kernel, vkkit.Case(data_a=np.arange(3.0)).expect(data_d=[2.0, 1, 0])).ok


def test_a_variant_with_no_reference_is_a_plain_kernel(pristine):
    kernel = pristine.op("reverse_i32")
    assert (type(kernel), kernel.target, kernel.optimize) == (vkkit.Kernel, "vulkan1.3", False)
    assert vkkit.check(kernel, vkkit.Case(data_a=np.arange(3)).expect(data_d=[2, 1, 0])).ok
    with pytest.raises(vkkit.Error, match="Similar: reverse_i32"):
        pristine.op("reverse_i23")


def test_an_older_checkout(tmp_path, pristine):
    older = Checkout(make(tmp_path, "older"))
    assert older.op_names == ["neg_f32", "relu_f32"]
    assert older.op("neg_f32")([1.0, -2]).tolist() == [-1, 2]
    assert older.op("relu_f32").kernel.float_controls == ()
    assert "rte16" in pristine.op("relu_f32").kernel.float_controls
    assert pristine.changed(older, ["relu_f32", "fill_f32"]) == ["relu_f32", "fill_f32"]
    assert ("relu_f32" in older, "fill_f32" in older) == (True, False)
    assert pristine.compare(against=older, sizes={"n": 999}, **QUICK).ok


def test_changed_follows_includes_and_ignores_comments(checkout, edit):
    edit("common.glsl", "uint unfold", "// A remark.\nuint unfold")
    assert checkout.changed() == []
    with pytest.raises(vkkit.Error, match="nothing to compare"):
        checkout.compare()
    edit("weights.glsl", "part < 4", "part <= 3")
    assert checkout.changed() == ["mul_mat_vec_q4_k_f32_f32", "mul_mat_vec_q4_k_f32_f32_subgroup"]


def test_compare_gives_one_table_for_all_that_changed(checkout, edit):
    edit("unary.comp", "max(x, 0.0)", "x > 0.0 ? x : 0.0")
    edit("unary.comp", "param1 * x", "param1 * -x")
    comparison = checkout.compare(sizes={"n": 1001}, **QUICK)
    wrong = {row["sizes"]["variant"]: row["verdict"] == "wrong" for row in comparison.rows}
    assert wrong == {"leaky_relu_f32": True, "relu_f32": False}
    assert "| HEAD" in comparison.markdown()
    assert "working tree is wrong" in comparison.markdown()


def test_a_revision_keeps_includes_that_the_tree_has_lost(checkout, edit):
    git(checkout.path, "tag", "before")
    git(checkout.path, "mv", checkout.shaders / "two_tensors.glsl", checkout.shaders / "pair.glsl")
    edit("unary.comp", "two_tensors", "pair")
    edit("pair.glsl", "D_TYPE(v)", "D_TYPE(v + 1)")
    git(checkout.path, "commit", "-am", "Rename an include")
    assert checkout.op("relu_f32")([2.0]) == 3
    assert checkout.at("before").op("relu_f32")([2.0]) == 2


@pytest.mark.parametrize("revision", ["no-such-branch", "--output=x"])
def test_an_unknown_revision(checkout, revision):
    with pytest.raises(vkkit.Error, match=f"cannot read .* at '{revision}'"):
        checkout.at(revision)
