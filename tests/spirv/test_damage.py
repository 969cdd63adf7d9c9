"""Whatever the bytes, our code that reads SPIR-V raises nothing but vkkit.Error."""

import collections
import os
import random
import struct

import pytest
from samples import scale, shader

import vkkit
from vkkit.glsl.compile import load_binary
from vkkit.spirv.float_controls import add_float_controls
from vkkit.spirv.module import OP, Instruction, Module
from vkkit.spirv.naga import lower_for_naga
from vkkit.spirv.reflect import reflect

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 600))  # for each seed module
DECLARATIONS = """
layout(constant_id = 1) const int N = 4; layout(constant_id = 2) const bool B = true;
const uvec2 V = uvec2(N / 2, N << 1).yx; struct Pair { vec2 a; float b[3]; };
layout(binding = 0) buffer Block { mat3 m; Pair pairs[]; };
layout(set = 1, binding = 0) uniform U { Pair p; };
layout(push_constant) uniform P { ivec3 offset; }; shared Pair tile[B ? V.x : 2];
float low(float x) { return x != x ? -1.0 / 0.0 : x; }
"""
BODY = "tile[i] = p; barrier(); pairs[i] = tile[offset.x % N]; m[0][0] = low(findMSB(pairs.length()));"
POINTERS = """#extension GL_EXT_buffer_reference : require
layout(buffer_reference) buffer Node; layout(buffer_reference) buffer Node { Node next; float16_t x; };
layout(push_constant) uniform P { Node head; };
"""
SEEDS = {
    "plain": scale(debug=True, target="vulkan1.0"),
    "rich": shader(DECLARATIONS, BODY, "local_size_x_id = 0"),
    "optimised": shader(DECLARATIONS, BODY, "local_size_x_id = 0", optimize=True, target="vulkan1.3"),
    "pointers": shader(POINTERS, "head.next.x = head.x;"),
}


def word(rng, bound):
    return rng.choice([rng.randrange(bound), rng.randrange(bound), rng.getrandbits(32), 0, 1, 2**32 - 1])


def with_other_words(rng, module):
    words = list(struct.unpack(f"<{len(bytes(module)) // 4}I", bytes(module)))
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(words))
        words[at] = rng.choice([word(rng, module.header[3]), words[at] ^ 1 << rng.randrange(32)])
    return struct.pack(f"<{len(words)}I", *words)


def with_other_instructions(rng, module):
    """These parse, so they get further."""
    found = list(module.instructions)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(found))
        op, words = found[at]
        cut = rng.randint(0, len(words))
        found[at : at + 1] = rng.choice(
            [
                [],
                [found[at], rng.choice(found)],
                [Instruction(op, words[:cut])],
                [Instruction(op, (*words[:cut], word(rng, module.header[3]), *words[cut + 1 :]))],
                [Instruction(rng.choice([rng.choice(found).op, OP.name(rng.randrange(400))]), words)],
            ]
        )
    return bytes(Module(module.header, found))


READERS = {
    "load": lambda data: str(load_binary("fuzzed.spv", data).interface),
    "reflect": lambda data: reflect(data, ((0, 8), (1, 6), (2, 0))).push_bytes,
    "controls": lambda data: add_float_controls(data, ["rte16"]),
    "lower": lambda data: lower_for_naga(data, {0: 8, 1: 6}, (8, 1, 1), {(0, 0)}),
}


@pytest.mark.parametrize("seed", SEEDS)
def test_fuzzed_modules_raise_only_our_errors(seed):
    rng, module = random.Random(seed), Module.parse(SEEDS[seed].compile().spirv)
    outcomes = collections.Counter()
    for _ in range(ROUNDS):
        data = rng.choice([with_other_words, with_other_instructions])(rng, module)
        try:
            rng.choice(list(READERS.values()))(data)
            outcomes["read"] += 1
        except vkkit.Error:
            outcomes["refused"] += 1
    assert min(outcomes["read"], outcomes["refused"]) > ROUNDS / 20


@pytest.mark.parametrize("op", ["TypeInt", "Label"])
def test_an_id_that_becomes_a_vector_of_itself_is_refused(op):
    module = Module.parse(SEEDS["rich"].compile().spirv)
    looped = (
        Instruction("TypeVector", (found.result, found.result, 2)) if found.op == op else found
        for found in module.instructions
    )
    with pytest.raises(vkkit.Error):
        READERS["lower"](bytes(Module(module.header, looped)))


def test_a_module_survives_parsing_and_writing():
    for kernel in SEEDS.values():
        spirv = kernel.compile().spirv
        assert bytes(Module.parse(spirv)) == spirv == load_binary("whole.spv", spirv).spirv


def test_a_file_cut_anywhere_is_refused(tmp_path):
    """Also after main, where every instruction is whole and only a called function is missing."""
    spirv = shader("float f() { return 1; }", "f();").compile().spirv
    for length in [*range(0, len(spirv), 4), 21, len(spirv) - 1]:
        (tmp_path / "cut.spv").write_bytes(spirv[:length])
        with pytest.raises(vkkit.Error, match=r"cut\.spv: (not SPIR-V|.*cut short)"):
            vkkit.Kernel(tmp_path / "cut.spv").compile()


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        (0, 0x03022307, "little-endian"),
        (1, 0x70000, "version 7.0"),
        (3, 5, "below 5"),
        (3, 2**32 - 1, "its ids"),
    ],
)
def test_a_header_that_lies_is_refused(index, value, message):
    data = bytearray(scale().compile().spirv)
    struct.pack_into("<I", data, 4 * index, value)
    with pytest.raises(vkkit.Error, match=message):
        load_binary("lying.spv", bytes(data))
