import numpy as np
import pytest
from samples import buffers, passes, shader

import vkkit

PARTIAL = shader(
    buffers(w="float", x="float", partial="float")
    + "layout(constant_id = 0) const uint SPLIT = 4; layout(push_constant) uniform P { uint rows; uint k; };",
    """if (i >= rows * SPLIT) return;
    float sum = 0;
    for (uint c = i % SPLIT; c < k; c += SPLIT) sum += w[i / SPLIT * k + c] * x[c];
    partial[i] = sum;""",
).bind(rows=lambda a: a.w.shape[0], k=lambda a: a.x.size)
REDUCE = shader(
    buffers(partial="float", y="float") + "layout(push_constant) uniform P { uint rows; uint parts; };",
    """if (i >= rows) return;
    float sum = 0;
    for (uint s = 0; s < parts; s++) sum += partial[i * parts + s];
    y[i] = sum;""",
).bind(rows=lambda a: a.y.size, parts=lambda a: a.partial.shape[1])
SPLIT_K = vkkit.Chain(
    {"split": PARTIAL, "reduce": REDUCE}, scratch={"partial": lambda a: vkkit.empty((a.y.size, a.SPLIT))}
)


def product(draw, rows, k):
    w, x = draw((rows, k)), draw(k)
    return vkkit.Case(w=w, x=x).expect(y=w.astype(np.float64) @ x)


PRODUCTS = vkkit.Family(product, rows=(1, 300), k=(1, 500))


@pytest.mark.parametrize("split", [1, 7])
def test_split_k(device, split):
    passes(vkkit.check(SPLIT_K.replace(constants={"split.SPLIT": split}), PRODUCTS, device=device))


def test_scratch_is_poisoned_so_that_a_skipped_part_shows(device):
    case = PRODUCTS.at(rows=100, k=50)
    passes(vkkit.check(SPLIT_K, case, device=device))
    assert not vkkit.check(
        SPLIT_K.replace(steps={"split": PARTIAL.replace(groups=1)}), case, device=device
    ).ok


def test_each_step_is_timed(device):
    timing = vkkit.bench(SPLIT_K, PRODUCTS.at(), budget=0.05, device=device)
    assert list(timing.steps_us) == ["split", "reduce"] and min(timing.steps_us.values()) > 0


def test_a_setting_names_its_step():
    with pytest.raises(vkkit.Error, match=r"step\.NAME"):
        SPLIT_K.replace(constants={"SPLIT": 2})
