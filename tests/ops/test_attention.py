"""What flash_attention means, by formulas that owe nothing to its reference."""

import numpy as np
import pytest

import vkkit
from vkkit import ops

RNG = np.random.default_rng(0)
Q, K, V = RNG.normal(size=(6, 3, 32)), RNG.normal(size=(2, 70, 32)), RNG.normal(size=(2, 70, 32))


def by_hand(k=K, v=V, bias=0.0, squash=lambda logits: logits, sinks=-np.inf):
    powers = np.exp(squash(Q @ k.repeat(3, 0).swapaxes(1, 2) / np.sqrt(32)) + bias)
    return powers @ v.repeat(3, 0) / (powers.sum(-1, keepdims=True) + np.exp(sinks))


def test_neighbouring_heads_share_their_keys(device):
    np.testing.assert_allclose(ops.flash_attention(Q, K, V, device=device), by_hand(), atol=1e-5)


def test_alibi_soft_cap_and_sinks_together(vulkan):
    mask, sinks = RNG.normal(size=(3, 70)), RNG.normal(size=6) + 3
    slopes = 2.0 ** -np.array([2, 4, 6, 8, 1, 3])  # the paper's, for six heads
    expected = by_hand(K, V, slopes[:, None, None] * mask, lambda x: 2 * np.tanh(x / 2), sinks[:, None, None])
    found = ops.flash_attention(Q, K, V, mask, sinks=sinks, max_bias=8, softcap=2, device=vulkan)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_keys_and_values_may_be_blocks_of_two_types(vulkan):
    k, v = vkkit.quantize(K, "q8_0"), vkkit.quantize(V, "q4_0")
    found = ops.flash_attention(Q, k, v, device=vulkan)
    np.testing.assert_allclose(found, by_hand(k.numpy(), v.numpy()), atol=1e-5)


def test_a_query_that_sees_nothing_gives_zeros(vulkan):
    mask = np.zeros((3, 70))
    mask[1] = -np.inf
    found = ops.flash_attention(Q, K, V, mask, device=vulkan)
    assert not found[:, 1].any()
    np.testing.assert_allclose(found[:, ::2], by_hand()[:, ::2], atol=1e-5)


@pytest.mark.parametrize(
    ("op", "arguments", "message"),
    [
        (ops.flash_attention, (Q, K, V, np.ones(70, bool)), "For booleans"),
        (ops.flash_attention, (Q, K, V, None, np.nan), "scale must be finite"),
        (ops.flash_attention, (Q[:5], K, V), "heads of k .* must divide"),
        (ops.flash_attention, (Q, K, V[:, :9]), "same batches, heads and keys"),
        (ops.flash_attention, (Q, K, V, np.zeros((2, 70))), "does not fit the logits"),
        (ops.flash_attention, (Q, K, V, None, None, np.zeros(2)), "6 heads, but there are 2 sinks"),
        (ops.set_rows, (K[0], V[0, :2], [5, 5]), "names a row twice"),
        (ops.set_rows, (K[0], V[0, :2], [5, 70]), "less than 70"),
        (ops.top_k, ([1.0, 2.0], 3), "more than the rows"),
        (ops.argsort, ([1.0, np.nan],), "NaN"),
        (ops.rms_norm_mul, (K, np.ones(5)), "must divide"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(op, arguments, message):
    with pytest.raises(vkkit.UsageError, match=message):
        op.case(*arguments)


def odd_one_out(mask, where):
    mask[where] = 9
    return mask


MASKS = {
    "even": np.full((16, 64), -1.5),
    "all hidden": np.full((16, 64), -np.inf),
    "the last element differs": odd_one_out(np.zeros((16, 64)), (-1, -1)),
    "every other element differs": odd_one_out(np.zeros((16, 64)), np.s_[:, 1::2]),
    "a row differs": odd_one_out(np.zeros((16, 64)), 3),
    "it outgrows each base": np.tile(np.arange(64.0), (16, 1)),
    "it stays just under the leeway": np.tile(np.arange(64) // 16 * 4.5, (16, 1)),
}


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("queries", [1, 16])
def test_the_tuned_forms_short_cuts_hold_on_the_simulator(queries, mask, dtype):
    rng = np.random.default_rng(0)
    q, k, v = (rng.uniform(-1, 1, (1, rows, 32)) for rows in (queries, 64, 64))
    case = ops.flash_attention.case(q, k.astype("f2"), v.astype("f2"), MASKS[mask].astype(dtype))
    small = case.given(workgroups=1, subgroups=1, threads=32, step=32, at_once=2)
    report = vkkit.check(ops.flash_attention.tuned, small, device="sim")
    assert report.ok, report


def test_precise_keeps_a_prompt_from_the_matrix_units(vulkan):
    q, k = np.ones((1, 9, 32)), np.ones((1, 3, 32), np.float16)
    op = ops.flash_attention
    assert op.kernel_for(op.case(q, k, k), vulkan) is op.tuned.kernel
    assert op.kernel_for(op.case(q, k, k, precise=True), vulkan) is op.kernel


@pytest.mark.parametrize("cap", [1e4, 1e9])
def test_a_huge_soft_cap_changes_nothing_and_excuses_nothing(cap, vulkan):
    np.testing.assert_allclose(ops.flash_attention(Q, K, V, softcap=cap, device=vulkan), by_hand(), atol=1e-5)
    kernel = ops.flash_attention.kernel
    blunt = kernel.replace(source=kernel.source.replace("product * scale", "product * scale * 0.99"))
    assert not vkkit.check(blunt, ops.flash_attention.case(Q, K, V, softcap=cap), device=vulkan)


@pytest.mark.parametrize("queries", [1, 9])
def test_the_lowest_f32_hides_a_key_in_every_form(queries):
    q, k = np.ones((1, queries, 32)), np.ones((1, 8, 32), np.float16)
    case = ops.flash_attention.case(q, k, k, np.full(8, np.finfo(np.float32).min))
    assert not case.expected["dst"].any()
    for op in ops.flash_attention, ops.flash_attention.tuned:
        assert not vkkit.run(op.kernel, case, device="sim")["dst"].any()
