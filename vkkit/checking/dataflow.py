"""Following float values through a shader's SPIR-V, to learn how what it stores was computed.

The code is read in order, with calls followed and loops read twice. Both sides of each branch count.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from vkkit.checking import computation as c
from vkkit.checking.computation import ANYTHING, NEVER, Computation, Factor
from vkkit.spirv.image_uses import image_uses
from vkkit.spirv.module import STORAGE_CLASS, Instruction, Module, well_formed

_MOST_STEPS = 20_000  # instructions that are read before a shader counts as one that cannot be followed
_FORMATS = {("TypeFloat", 16): "e", ("TypeFloat", 32): "f", ("TypeFloat", 64): "d", ("TypeInt", 32): "i"}
_CONTAINERS = ("TypeVector", "TypeMatrix", "TypeArray", "TypeCooperativeMatrixKHR")
_CHAINS = ("AccessChain", "InBoundsAccessChain")
_LOADS = ("Load", "CooperativeMatrixLoadKHR")
_STORES = ("Store", "CooperativeMatrixStoreKHR", "CooperativeMatrixStoreTensorNV")
_IMAGE_READS = ("ImageRead", "ImageFetch", "ImageGather", "ImageSample")
_PRODUCTS = ("FMul", "VectorTimesScalar", "MatrixTimesScalar", "OuterProduct")
_DOTS = ("Dot", "MatrixTimesVector", "VectorTimesMatrix", "MatrixTimesMatrix")
# The operands that are the labels of the next blocks.
_BRANCHES = {
    "Branch": slice(1),
    "BranchConditional": slice(1, 3),
    "Switch": slice(1, None, 2),
    **dict.fromkeys(("Return", "ReturnValue"), slice(0)),
}
# The operands that an instruction passes on unchanged.
_PASSED_ON = {
    **dict.fromkeys(("CompositeExtract", "VectorExtractDynamic", "Transpose"), slice(2, 3)),
    **dict.fromkeys(("CompositeInsert", "VectorInsertDynamic", "VectorShuffle"), slice(2, 4)),
    **dict.fromkeys(("CompositeConstruct", "CopyObject", "CopyLogical"), slice(2, None)),
    "Select": slice(3, 5),
    "Phi": slice(2, None, 2),
}
# GLSL.std.450, by number.
_TO_WHOLE = (1, 2, 3, 8, 9)
_CALLED = {
    13: "sin",
    14: "cos",
    15: "tan",
    16: "asin",
    17: "acos",
    18: "atan",
    25: "atan",
    28: "log",
    30: "log",
    19: "sinh",
    21: "tanh",
    22: "asinh",
    23: "acosh",
    24: "atanh",
}
_EXPONENTIAL = {20: "cosh", 26: "pow", 27: "exp", 29: "exp"}


class Stored(NamedTuple):
    """What a shader stores."""

    by_binding: dict[str, Computation]  # by "set.binding"
    loop_limit: int  # the largest constant that a loop compares an integer with


class _VariablePart(NamedTuple):
    variable: int
    indices: tuple[int, ...] = ()


class _Content(NamedTuple):
    """What a variable holds."""

    value: Computation
    key: int


_Memory = dict[int, _Content]  # by variable


class _TooLong(Exception):
    pass


@lru_cache(maxsize=256)
def stored_by(spirv: bytes, entry_point: str, constants: tuple[tuple[int, bytes], ...]) -> Stored:
    """`constants` has the id and the value of each specialization constant that is set."""
    with well_formed():
        module = Module.parse(spirv)
        reader = _CodeReader(module, dict(constants))
        try:
            for entry in module.all("EntryPoint"):
                if entry.text(2) == entry_point:
                    reader.call(entry.words[1], ())
        except _TooLong:
            return Stored({}, 0)
    return Stored({} if reader.lost_a_store else reader.stored, reader.loop_limit)


class _CodeReader:
    def __init__(self, module: Module, specialized: dict[int, bytes]) -> None:
        self._module = module
        self.stored: dict[str, Computation] = {}
        self.loop_limit = 0
        self.lost_a_store = False  # it went through a buffer address, so it may have gone anywhere
        self._values: dict[int, Computation] = {}
        self._keys: dict[int, int] = {}  # equal for ids that are known to hold the same value
        self._pointers: dict[int, _VariablePart] = {}
        self._contents: _Memory = {}
        self._classes: dict[int, str] = {}  # the storage class of each global variable
        self._widths: dict[int, int] = {}  # the bits of each type that holds floats
        self._integers: dict[int, int] = {}  # the constants
        self._steps = self._loops = 0
        self._glsl = {found.words[0] for found in module.all("ExtInstImport") if "GLSL" in found.text(1)}
        for result, found in module.globals.items():
            self._declare(result, found, specialized)

    def _declare(self, result: int, found: Instruction, specialized: dict[int, bytes]) -> None:
        op, words = found
        if op == "TypeFloat":
            self._widths[result] = words[1]
        elif op in _CONTAINERS and words[1] in self._widths:
            self._widths[result] = self._widths[words[1]]
        elif op == "TypeStruct" and self._widths.keys() & words[1:]:
            self._widths[result] = 32
        elif op in ("Constant", "SpecConstant") and (form := self._format(words[0])):
            default, number = struct.pack(f"<{len(words) - 2}I", *words[2:]), self._module.spec_id(result)
            (value,) = struct.unpack_from(
                f"<{form}", default if number is None else specialized.get(number, default)
            )
            self._values[result] = c.constant(value)
            if form == "i":
                self._integers[result] = value
        elif op in ("ConstantComposite", "SpecConstantComposite"):
            self._values[result] = c.either(c.constant(0), *(self._value(part) for part in words[2:]))
        elif op in ("ConstantNull", "Undef"):
            self._values[result] = c.constant(0)
        elif op == "Variable":
            self._classes[result] = STORAGE_CLASS.name(words[2])
            self._create(words)

    def _format(self, type_id: int) -> str | None:
        """A scalar type's format for the module `struct`. A float with an encoding, as bf16, has none."""
        op, words = self._module.globals[type_id]
        plain = op == "TypeInt" or (op == "TypeFloat" and len(words) == 2)
        return _FORMATS.get((op, words[1])) if plain else None

    def _create(self, variable: Sequence[int]) -> None:
        self._pointers[variable[1]] = _VariablePart(variable[1])
        self._contents.pop(variable[1], None)
        if len(variable) > 3:
            self._contents[variable[1]] = _Content(self._value(variable[3]), variable[3])

    def _value(self, target: int) -> Computation:
        """An id that was not followed, such as an integer, is exact and of unknown size."""
        return self._values.get(target) or c.single(Factor(c.UNKNOWN, str(target)))

    def _key(self, *targets: int) -> int:
        return hash(tuple(self._keys.get(target, target) for target in targets))

    def call(self, function: int, arguments: Sequence[int]) -> Computation:
        code = self._module.functions[function]
        parameters = [found.words[1] for found in code if found.op == "FunctionParameter"]
        for parameter, argument in zip(parameters, arguments, strict=True):
            self._values[parameter] = self._value(argument)
            self._keys[parameter] = self._keys.get(argument, argument)
            if argument in self._pointers:
                self._pointers[parameter] = self._pointers[argument]
        arriving: dict[int, list[_Memory]] = defaultdict(list)  # by label; 0 stands for the function's end
        returned, headers = [c.constant(0)], _loop_headers(code)
        for found in self._twice_through_loops(code):
            op, words = found
            self._steps += 1
            if self._steps > _MOST_STEPS:
                raise _TooLong
            if op == "Label":
                # A loop is left from its header, but with the values of its last turn.
                label, *header = headers.get(words[0], [found])
                last_turn = map(dict, arriving[label.words[0]] if header else ())
                self._join([*arriving.pop(words[0], []), *last_turn])
                for phi in (one for one in header if one.op == "Phi"):
                    self._read(phi)
            elif op in _BRANCHES:
                for target in words[_BRANCHES[op]] or (0,):
                    arriving[target].append(dict(self._contents))
                returned += map(self._value, words) if op == "ReturnValue" else ()
            else:
                self._read(found)
        self._join(arriving[0])
        for local in (found.words[1] for found in code if found.op == "Variable"):
            self._contents.pop(local, None)
        return c.either(*returned)

    def _twice_through_loops(self, code: list[Instruction]) -> Iterator[Instruction]:
        header, merge = 0, None  # where the outermost loop starts, and the label after it
        for at, found in enumerate(code):
            if found.op == "Label" and found.words[0] == merge:
                yield from code[header:at]
                merge, self._loops = None, self._loops - 1
            if merge is None and found.op == "Label":
                header = at
            elif merge is None and found.op == "LoopMerge":
                merge, self._loops = found.words[0], self._loops + 1
            yield found

    def _join(self, arriving: list[_Memory]) -> None:
        """Go on with what the variables may hold after any of the branches that lead here."""
        if arriving:
            self._contents = arriving.pop()
        for memory in arriving:
            self._steps += len(memory) // 16
            for variable, other in memory.items():
                if (held := self._contents.setdefault(variable, other)) is not other:
                    key = held.key if held.key == other.key else hash((variable, self._steps))
                    self._contents[variable] = _Content(c.either(held.value, other.value), key)

    def _read(self, found: Instruction) -> None:
        op, words = found
        if op == "Variable":
            self._create(words)
        elif op in _CHAINS and (base := self._pointers.get(words[2])):
            self._pointers[words[1]] = _VariablePart(base.variable, base.indices + words[3:])
        elif op in _LOADS:
            self._load(*words[:3])
        elif op in _STORES:
            self._store(words[0], words[1])
        elif op.startswith(_IMAGE_READS):
            self._read_texel(*words[:3])
        elif op == "ImageWrite":
            is_float = self._module.value_types[words[2]] in self._widths
            for binding in self._images(words[0]):
                self._keep(binding, self._value(words[2]) if is_float else ANYTHING, 0)
        elif op == "FunctionCall":
            self._values[words[1]], self._keys[words[1]] = self.call(words[2], words[3:]), -self._steps
        elif op == "AtomicFAddEXT":
            total = c.summed(self._value(words[5]))
            self._put(words[2], total._replace(traits=total.traits - {c.SPLIT}), 0)
            self._values[words[1]] = ANYTHING
        elif op.startswith(("Atomic", "CopyMemory")):
            self._put(words[0] if found.result is None else words[2], ANYTHING, 0)
        elif (result := found.result) is not None and op not in ("Function", "FunctionParameter"):
            self._keys[result] = hash((op, self._key(*words[2:])))
            if words[0] in self._widths:
                self._values[result] = self._computed(found)
            elif op in ("ConvertFToS", "ConvertFToU"):
                self._values[result] = _whole(self._value(words[2]))
            elif self._loops and "Than" in op:
                self.loop_limit = max(self.loop_limit, *(self._integers.get(word, 0) for word in words[2:]))

    def _binding(self, variable: int) -> str | None:
        buffer = self._classes.get(variable) in ("StorageBuffer", "Uniform")
        return "{}.{}".format(*self._module.place(variable)) if buffer else None

    def _element(self, pointer: _VariablePart, type_id: int) -> int:
        """A key for the index of an access. The components of a vector may change places, so it has none."""
        return self._key(*pointer.indices[1:]) if self._module.globals[type_id].op == "TypeFloat" else 0

    def _load(self, type_id: int, result: int, source: int) -> None:
        pointer = self._pointers.get(source, _VariablePart(source))
        value, key = self._contents.get(pointer.variable, (None, pointer.variable))
        self._keys[result] = hash((key, self._key(*pointer.indices))) if pointer.indices else key
        storage = self._classes.get(pointer.variable)
        if binding := self._binding(pointer.variable):
            given = c.single(Factor(c.BUFFER, binding, self._element(pointer, type_id)), frozenset({binding}))
            value = (c.either(given, value) if value else given) if type_id in self._widths else None
        elif storage == "PushConstant":
            value = self._pushed(pointer, type_id)
        elif storage == "Workgroup":
            value = c.moved(value) if value else ANYTHING
        if value:
            self._values[result] = value

    def _images(self, value: int) -> list[str]:
        """The bindings of the images that a value may be."""
        uses = image_uses(self._module)
        variables = uses.variables[value] - {one for one, images in uses.sampled.items() if images}
        return ["{}.{}".format(*self._module.place(variable)) for variable in sorted(variables)]

    def _read_texel(self, type_id: int, result: int, image: int) -> None:
        self._keys[result] = -self._steps
        if type_id in self._widths and (bindings := self._images(image)):
            given = [c.single(Factor(c.BUFFER, one), frozenset({one})) for one in bindings]
            self._values[result] = c.either(
                *given, *(self.stored[one] for one in bindings if one in self.stored)
            )

    def _keep(self, binding: str, value: Computation, element: int) -> None:
        """Note a store to a binding, at the index whose key is `element`."""
        stored = value._replace(terms=frozenset(_seen_from(element, term) for term in value.terms))
        self.stored[binding] = c.either(stored, self.stored.get(binding, stored))

    def _pushed(self, pointer: _VariablePart, type_id: int) -> Computation | None:
        form = self._format(type_id)
        if not form or len(pointer.indices) != 1:
            return None
        block = self._module.globals[self._module.globals[pointer.variable].words[0]].words[2]
        (offset,) = self._module.decorations(block, self._integers[pointer.indices[0]])["Offset"]
        name = f"{form}:{offset}"
        return c.single(Factor(c.PUSHED, name), frozenset({name}))

    def _store(self, target: int, source: int) -> None:
        type_id, pointer = self._module.value_types[source], self._pointers.get(target)
        packed = type_id not in self._widths and pointer is not None and self._binding(pointer.variable)
        element = self._element(pointer, type_id) if pointer else 0
        self._put(
            target, ANYTHING if packed else self._value(source), element, self._keys.get(source, source)
        )

    def _put(self, target: int, value: Computation, element: int, key: int = 0) -> None:
        pointer = self._pointers.get(target)
        if pointer is None:
            self.lost_a_store = True
            return
        if binding := self._binding(pointer.variable):
            self._keep(binding, value, element)
        before = self._contents.get(pointer.variable)
        if pointer.indices:  # the other elements keep their values
            value, key = c.either(value, before.value) if before else value, 0
        self._contents[pointer.variable] = _Content(value, key or -self._steps)

    def _computed(self, found: Instruction) -> Computation:
        """The value of an instruction whose result holds floats."""
        op, (type_id, result, *operands) = found
        if op in _PASSED_ON:
            # A Phi names values of the loop's end, which the first reading has not seen.
            parts = [part for part in found.words[_PASSED_ON[op]] if op != "Phi" or part in self._values]
            return c.either(c.constant(0), *map(self._value, parts))
        if op in ("ConvertSToF", "ConvertUToF"):
            value = self._value(operands[0])
            return value._replace(negative=NEVER) if op == "ConvertUToF" else value
        if op == "FConvert":
            value = self._value(operands[0])
            widens = self._widths[type_id] > self._widths[self._module.value_types[operands[0]]]
            return value if widens else value.having(c.ROUNDS)
        if op.startswith("GroupNonUniform"):
            return self._across_subgroup(op.removeprefix("GroupNonUniform"), operands)
        if op == "ExtInst" and operands[0] in self._glsl:
            value, adds = self._extended(operands[1], operands[2:], str(result)), operands[1] in (46, 50)
        else:
            value, adds = self._arithmetic(op, operands, str(result)), op in ("FAdd", "FSub", "FmaKHR")
        if c.ROUNDS not in value.traits:
            return value
        if result in value.traits and adds:  # the result of an earlier turn of the loop is an operand
            value = c.summed(value)
        elif result in value.traits and op in (*_PRODUCTS, "FDiv"):
            value = value._replace(terms=value.terms | ANYTHING.terms).having(c.SUMS)
        return value.having(*[result] * bool(self._loops), *[c.HALF] * (self._widths[type_id] == 16))

    def _across_subgroup(self, op: str, operands: Sequence[int]) -> Computation:
        value = self._value(operands[2 if op in ("FAdd", "FMul", "FMin", "FMax") else 1])
        if op == "FMul":
            value = c.raised(value, 2, op).having(c.SUMS)._replace(negative=value.negative)
        return c.moved(c.summed(value) if op == "FAdd" else value)

    def _arithmetic(self, op: str, operands: Sequence[int], name: str) -> Computation:
        if op == "Undef":
            return c.constant(0)
        a, b, *rest = *map(self._value, operands), ANYTHING
        if op in _PRODUCTS or op in _DOTS:
            product = c.multiplied(a, b)
            if self._key(operands[0]) == self._key(operands[1]) and op in ("FMul", "Dot"):
                product = product._replace(negative=NEVER)
            return c.added(product) if op in _DOTS else product
        match op:
            case "FAdd":
                return c.added(a, b)
            case "FSub":
                return c.added(a, c.negated(b))
            case "FNegate":
                return c.negated(a)
            case "FDiv":
                return c.multiplied(a, c.raised(b, -1, name))
            case "FMod" | "FRem":
                return c.added(a, c.negated(b)).having(c.JUMPS)
            case "FmaKHR":
                return c.added(c.multiplied(a, b), rest[0])
            case "CooperativeMatrixMulAddKHR":
                return c.summed(c.either(c.multiplied(a, b), rest[0]))
        return ANYTHING

    def _extended(self, number: int, operands: Sequence[int], name: str) -> Computation:
        """An instruction of GLSL.std.450."""
        values = list(map(self._value, operands))
        a, both = values[0], c.either(*values)
        if number in _EXPONENTIAL:
            result = c.relative_to_itself(both, name, NEVER).having(_EXPONENTIAL[number])
            # A power of a value that has cancelled keeps its absolute error.
            return (
                result._replace(terms=ANYTHING.terms, cancels=a.cancels)
                if number == 26 and a.cancels
                else result
            )
        if number in _CALLED:
            return c.called(both, _CALLED[number])
        if number in _TO_WHOLE:
            return _whole(a)
        match number:
            case 4:  # abs
                return a._replace(negative=NEVER)
            case 6 | 48:  # sign, step
                return c.constant(-1 if number == 6 else 1)
            case 10:  # fract
                return c.added(a, c.constant(-1))
            case 11 | 12:  # radians, degrees
                return c.multiplied(a, c.constant(0.01745 if number == 11 else 57.3))
            case 31 | 32:  # sqrt, inversesqrt
                return c.raised(a, 0.5 if number == 31 else -0.5, name)
            case 37 | 79:  # min
                return both
            case 40 | 80 | 43 | 81:  # max and clamp, whose second operand is the lower limit
                return both if a.negative and values[1].negative else both._replace(negative=NEVER)
            case 46:  # mix
                ends = c.either(a, values[1])
                return c.added(ends, c.negated(c.multiplied(ends, values[2])))
            case 50:  # fma
                return c.added(c.multiplied(a, values[1]), values[2])
            case 66 | 69:  # length, normalize
                length = c.raised(a, 1, name)._replace(negative=NEVER)
                return length if number == 66 else c.multiplied(a, c.raised(length, -1, name))
            case 35:  # modf, which also stores through its second operand
                self._put(operands[1], _whole(a), 0)
        return ANYTHING._replace(traits=ANYTHING.traits | both.traits)


def _loop_headers(code: list[Instruction]) -> dict[int, list[Instruction]]:
    """The first block of each loop, by the label after the loop."""
    headers, start = {}, 0
    for at, found in enumerate(code):
        if found.op == "Label":
            start = at
        elif found.op == "LoopMerge":
            headers[found.words[0]] = code[start : at + 1]
    return headers


def _whole(value: Computation) -> Computation:
    """The value rounded to a whole number, which is either exact or wrong by a whole step."""
    whole = value._replace(cancels=NEVER)
    return whole.having(c.JUMPS) if c.ROUNDS in value.traits else whole


def _seen_from(element: int, term: c.Term) -> c.Term:
    """The term with each load marked by whether it has the index `element`, which is that of a store."""
    factors = (f._replace(element=c.OWN_ELEMENT * (f.element == element != 0)) for f in term.factors)
    return term._replace(factors=tuple(factors))
