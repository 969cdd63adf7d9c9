"""Whether a mutant changes a result, decided without the suite's cases or tolerances. See mutants.py."""

import functools
import itertools

import ml_dtypes
import numpy as np

import vkkit
from vkkit.ops.layouts import LAYOUTS, PADDED, arranged
from vkkit.tensor.tensor import Empty

CASES = 120
GROUPS = 8  # the cases of a group share their types and a tuned shader's lengths, and so a pipeline
TYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
DISTRIBUTIONS = [
    lambda rng, shape: rng.normal(size=shape),
    lambda rng, shape: rng.random(shape),
    lambda rng, shape: -rng.random(shape),
    lambda rng, shape: rng.standard_cauchy(shape),
    lambda rng, shape: rng.normal(size=shape) + rng.choice([-3000, -50, 50, 3000]),
    lambda rng, shape: rng.integers(-9, 10, shape) / 2,
    lambda rng, shape: rng.normal(size=shape) * (rng.random(shape) < rng.choice([0.02, 0.5])),
    lambda rng, shape: np.sort(rng.normal(size=shape)),
    lambda rng, shape: np.full(shape, rng.choice([0.0, 0.1, -1.0])),
    lambda rng, shape: rng.integers(-4096, 4096, shape) * 2.0 ** rng.integers(-30, 6, shape),
]


class RandomCall:
    """Random arguments for one call of an op."""

    def __init__(self, op, number):
        self.op, self.tuned = op, op.name.endswith(".tuned")
        self.groups = max(GROUPS, len(op.types))
        self.group = number % self.groups
        self.rng, self.shared = np.random.default_rng([1, number]), np.random.default_rng([2, self.group])
        self.lengths = self.shared if self.tuned else self.rng

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def float_type(self):
        return self.shared.choice(["f32", "f32", "f32", "f16", "bf16"])

    def length(self, most, multiple=1):
        return multiple * int(np.exp(self.lengths.uniform(0, np.log(most / multiple + 1))))

    def batches(self, axes):
        return tuple(self.rng.integers(1, 5, axes).tolist())

    def scale(self):
        return self.pick(1, 1, *10.0 ** self.rng.uniform(-5, 3, 4), 10.0 ** self.rng.uniform(-14, 14))

    def number(self):
        return self.rng.normal() * self.scale()

    def placed(self, values):
        layouts = ["dense", "dense", PADDED] if self.tuned else [*LAYOUTS, PADDED]
        flat = self.tuned and not {"rows", "k", "keys"} & self.op.family.sizes.keys()
        return arranged(values, "dense" if flat else self.pick(*layouts), int(self.rng.integers(3)))

    def floats(self, shape, dtype=None):
        kind = TYPES[dtype or self.float_type()]
        values, info = self.pick(*DISTRIBUTIONS)(self.rng, shape) * self.scale(), ml_dtypes.finfo(kind)
        top = min(float(info.max), 1e15)
        return (values.clip(-top, top) * (np.abs(values) >= float(info.smallest_normal))).astype(kind)

    def weights(self, batches, most):
        """Of shape (*batches, k), in each of the op's types in turn."""
        dtype = self.op.types[self.group % len(self.op.types)]
        multiple = 256 if dtype.endswith("_k") else 32 if self.tuned or dtype not in TYPES else 1
        shape = (*batches, self.length(most, multiple))
        if dtype in TYPES:
            return self.placed(self.floats(shape, dtype))
        return self.placed(vkkit.quantize(self.floats(shape, "f32").clip(-1e3, 1e3), dtype))

    def divisors_of(self, shape):
        return tuple(self.pick(*(d for d in range(1, 5) if n % d == 0), n, n) for n in shape)

    def arguments(self):
        name, rng = self.op.name.removesuffix(".tuned"), self.rng
        shape = (*self.batches(3), self.length(3000 if self.tuned else 600, 4 if self.tuned else 1))
        if name in ("dequantize", "get_rows"):
            batches, rows = self.batches(self.pick(0, 2)), self.length(40)
            w, ids = self.weights((*batches, rows), 600), rng.integers(rows, size=(*batches, 3), dtype="i4")
            return [w] if name == "dequantize" else [w, self.placed(ids)]
        if name == "flash_attention":
            return self.attention_arguments()
        if name == "set_rows":
            ids = rng.random((*self.divisors_of(shape[:2]), 6)).argsort()[..., : shape[2]].astype("i4")
            table, x = self.floats((*shape[:2], 6, shape[3])), self.floats(shape)
            return [self.placed(tensor) for tensor in (table, x, ids)]
        if name.startswith("mul_mat"):
            return self.product_arguments(name)
        if "n" in self.op.family.sizes and self.tuned:
            shape = (*shape[:3], self.pick(shape[3], int(rng.integers(1, 600))))
        if name == "fill":
            return [shape, self.number()]
        if name == "arange":
            start, step = self.number(), self.number()
            return [start, start + step * rng.integers(1, 5000), step]
        if name == "im2col":
            settings = (rng.integers(least, 4, 2).tolist() for least in (1, 1, 0, 1))
            return [self.placed(self.floats((*shape[:2], *rng.integers(7, 12, 2)))), *settings]
        if name == "rope":
            pairs = min(shape[3], 80)
            x = self.placed(self.floats((*shape[:3], 2 * pairs)))
            positions = self.placed(rng.integers(-9, self.pick(10, 1000, 200_000), shape[1], dtype="i4"))
            mode, dims = ["normal", "neox"][self.group % 2], 2 * self.pick(pairs, int(rng.integers(pairs)))
            return [x, positions, dims, mode, 10 ** rng.uniform(0.5, 7), rng.uniform(0.01, 2)]
        return [self.placed(self.floats(shape)), *self.further_arguments(name, shape)]

    def further_arguments(self, name, shape):
        eps = 10 ** self.rng.uniform(-12, 1)
        if name in ("add", "sub", "mul", "div") or "glu" in name:
            other = self.pick(shape, shape[-1:], self.divisors_of(shape), (*shape[:3], 2 * shape[3]))
            y = self.placed(self.floats(self.pick(other, tuple(2 * n for n in shape[-3:]), shape)))
            return [y, *self.rng.uniform(0.1, 9, 2 * (name == "swiglu_oai"))]
        if name == "rms_norm_mul":
            return [self.placed(self.floats(self.divisors_of(shape))), eps]
        if name == "soft_max":
            mask = self.floats((*self.divisors_of(shape[:2]), self.pick(1, shape[2], 5), shape[3]))
            mask[self.rng.random(mask.shape) < self.pick(0, 0.3, 1)] = -np.inf
            return [self.placed(mask) if self.group % 2 else None, self.pick(1, self.rng.normal())]
        numbers = {"add1": [self.number()], "scale": [self.number(), self.number()]}
        norms = {"norm": [eps], "rms_norm": [eps], "group_norm": [int(self.rng.integers(1, 6)), eps]}
        orders = {"argsort": [bool(self.group % 2)], "top_k": [int(self.rng.integers(shape[3])) + 1]}
        return (numbers | norms | orders).get(name, [])

    def attention_arguments(self):
        rng, (batches, heads, queries), keys = self.rng, self.batches(3), self.length(200)
        cache = (*self.divisors_of((batches, heads)), keys)
        k, v = self.weights(cache, 100), self.weights(cache, 150)
        if self.tuned:
            shape = (*cache[:2], self.length(3000), self.shared.choice([32, 64, 128]))
            k, v = (self.placed(self.floats(shape, "f16")) for _ in "kv")
            keys = shape[2]
        q = rng.normal(size=(batches, heads, queries, k.shape[-1])).astype("f4")
        mask = rng.normal(size=(*self.divisors_of((batches, heads)), self.pick(1, queries, 5), keys))
        mask[rng.random(mask.shape) < self.pick(0, 0.3, 1)] = -np.inf
        scale = self.pick(0.1, 1, 20) / max(np.abs(k.numpy().astype("f4")).max(), 1e-9)
        sinks = self.placed(rng.normal(size=heads).astype("f4")) if self.group & 2 else None
        mask = self.placed(mask.astype("f4")) if self.group & 1 else None
        return [self.placed(q), k, v, mask, scale, sinks, self.pick(0, 5), self.pick(0, 0, 4)]

    def product_arguments(self, name):
        x_type = "f32" if self.tuned else self.float_type()
        if name.endswith("_id"):
            experts, tokens, slots = self.batches(3)
            w = self.weights((experts, int(self.rng.integers(1, 12))), 3000)
            x = self.floats((tokens, self.pick(1, slots), w.shape[-1]), x_type)
            return [
                w,
                self.placed(x),
                self.placed(self.rng.integers(experts, size=(tokens, slots), dtype="i4")),
            ]
        big = name == "mul_mat"
        batches = tuple(self.lengths.integers(1, 5, 2 * (self.group % 2)).tolist())
        rows = int(self.lengths.choice([16, *self.lengths.integers(1, 40 if big else 12, 3)]))
        vectors = int(self.shared.choice([16, 32, 3, 21] if big else [1, 1, 2, 5, 8]))
        w = self.weights((*self.divisors_of(batches), rows), 600 if big else 3000)
        return [w, self.placed(self.floats((*batches, vectors, w.shape[-1]), x_type))]

    def case(self):
        """With a result of any type and layout, and on a folded grid one time in four."""
        arguments = self.arguments()
        result = self.op.case(*arguments).arguments["dst"]
        if not isinstance(result, Empty):  # a table that is updated
            return self.op.case(*arguments).given(folded=self.rng.random() < 0.25)
        dtype = result.dtype if result.dtype.integer else self.float_type()
        model = self.placed(np.zeros(result.shape, TYPES.get(dtype, np.int32)))
        case = self.op.case(*arguments, dst=Empty(model.dtype, model.shape, model.strides, model.offset))
        return case.given(folded=self.rng.random() < 0.25)


@functools.lru_cache(maxsize=1)
def trials(op, kernel, device):
    """The random cases that the kernel takes, each with its output and that output's rounding noise."""
    found = []
    calls = (RandomCall(op, number) for number in itertools.count())
    for call in itertools.islice(calls, 3 * CASES):
        try:
            with np.errstate(all="ignore"):
                case = call.case()
            output = np.atleast_1d(vkkit.run(kernel, case, device=device)["dst"]).astype(np.float64)
        except (vkkit.UnsupportedError, vkkit.errors.UsageError):
            continue
        with np.errstate(all="ignore"):
            errors = np.abs(output - case.expected["dst"].astype(np.float64))
            # Noise is what the original has lost anywhere in the row. Of a sum it is luck, so take any sum's.
            summed = op.name.startswith(("mul_mat", "sum_rows"))
            noise = np.max(
                errors, None if summed else -1, keepdims=True, where=np.isfinite(errors), initial=0
            )
        found.append((call.group, case, output, np.where(np.isfinite(errors), noise, np.inf)))
        if len(found) == CASES:
            break
    return sorted(found, key=lambda trial: trial[0])


def first_change(op, kernel, mutant, device, timeout):
    """Describe the first result that the mutant changes by over 1e-4 of itself and 8 times the noise."""
    for _, case, output, noise in trials(op, kernel, device):
        try:
            mutated = vkkit.run(mutant, case, device=device, timeout=timeout)["dst"]
        except vkkit.ShaderError as error:
            return f"{error.kind} on {case}"
        # An f16 or a bf16 may round the other way after the slightest change.
        kind = TYPES.get(case.arguments["dst"].dtype, np.float32)
        info = ml_dtypes.finfo(kind)
        with np.errstate(all="ignore"):
            allowed = max(1e-4, float(info.eps)) * np.abs(output) + 8 * noise + float(info.smallest_subnormal)
            changed = ~(np.abs(mutated - output) <= allowed + 1e-37) & np.isfinite(allowed)
        if changed.any():
            return f"{np.atleast_1d(mutated)[changed][0]:.7g} for {output[changed][0]:.7g} on {case}"
    return None
