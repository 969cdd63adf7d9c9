// GLSL as Vulkan compute shaders use it: the words to colour and to complete.
import {
  autocompletion,
  completeAnyWord,
  completeFromList,
  ifNotIn,
  snippetCompletion,
} from "@codemirror/autocomplete";
import { HighlightStyle, StreamLanguage, syntaxHighlighting } from "@codemirror/language";
import { clike } from "@codemirror/legacy-modes/mode/clike";
import { tags } from "@lezer/highlight";

const words = (text) => text.trim().split(/\s+/);

/** Every way to take one word from each list, in order. "-" stands for nothing. */
const joined = (...lists) =>
  lists
    .map(words)
    .reduce((stems, ends) => stems.flatMap((a) => ends.map((b) => (a + b).replaceAll("-", ""))));

const BLOCKS = words("if else for while do switch struct");
const KEYWORDS = [
  ...BLOCKS,
  ...words(`break continue return case default const in out inout layout uniform buffer shared readonly
    writeonly restrict coherent volatile precise highp mediump lowp nonuniformEXT subgroupcoherent
    workgroupcoherent devicecoherent nonprivate`),
];
const QUALIFIERS = [
  ...words(
    "binding set push_constant constant_id std140 std430 scalar buffer_reference buffer_reference_align",
  ),
  ...joined("local_size_", "x y z", "- _id"),
  ...joined("r rg rgba", "8 16", "- _snorm i ui"),
  ...joined("r rg rgba", "16f 32f 32i 32ui"),
  ...words("r11f_g11f_b10f rgb10_a2 rgb10_a2ui r64i r64ui"),
];
const TYPES = [
  ...words("void bool int uint float double coopmat tensorLayoutNV tensorViewNV sampler"),
  ...joined("- i u", "image sampler texture", "1D 2D 3D 1DArray 2DArray Buffer"),
  ...joined("int uint", "8 16 32 64", "_t"),
  ...joined("float16 float32 float64 bfloat16", "_t"),
  ...joined("- b i u d f16 f32 f64 bf16 i8 u8 i16 u16 i32 u32 i64 u64", "vec", "2 3 4"),
  ...joined("- d f16", "mat", "2 3 4", "- x2 x3 x4"),
];
const FUNCTIONS = [
  ...words(`abs sign floor ceil trunc round roundEven fract mod modf min max clamp mix step smoothstep fma
    isnan isinf frexp ldexp pow exp exp2 log log2 sqrt inversesqrt radians degrees length distance dot cross
    normalize transpose inverse determinant outerProduct matrixCompMult any all not equal notEqual
    uaddCarry usubBorrow umulExtended imulExtended bitCount findLSB findMSB floatBitsToInt floatBitsToUint
    intBitsToFloat uintBitsToFloat float16BitsToUint16 uint16BitsToFloat16 barrier groupMemoryBarrier
    controlBarrier debugPrintfEXT dotEXT dotPacked4x8EXT dotAccSatEXT dotPacked4x8AccSatEXT`),
  ...joined("- a", "sin cos tan", "- h"),
  ...joined("lessThan greaterThan", "- Equal"),
  ...joined("bitfield", "Extract Insert Reverse"),
  ...joined("pack unpack", "Half2x16 Float2x16 Double2x32 Unorm2x16 Snorm2x16 Unorm4x8 Snorm4x8 16 32"),
  ...words("unpack8 pack64"),
  ...joined("atomic", "Add Min Max And Or Xor Exchange CompSwap Load Store"),
  ...joined("image", "Load Store Size"),
  ...joined("imageAtomic", "Add Min Max And Or Xor Exchange CompSwap"),
  ...joined("texelFetch texture textureLod textureGrad textureGather", "- Offset"),
  "textureSize",
  ...joined("memoryBarrier subgroupMemoryBarrier", "- Buffer Shared Image"),
  ...joined("subgroup", "- Inclusive Exclusive Clustered", "Add Mul Min Max And Or Xor"),
  ...joined("subgroup", "Barrier Elect All Any AllEqual Broadcast BroadcastFirst InverseBallot Rotate"),
  ...joined("subgroupBallot", "- BitExtract BitCount InclusiveBitCount ExclusiveBitCount FindLSB FindMSB"),
  ...joined("subgroupShuffle", "- Xor Up Down"),
  ...joined("subgroupQuad", "Broadcast SwapHorizontal SwapVertical SwapDiagonal"),
  ...joined("coopMat", "Load Store MulAdd LoadTensorNV StoreTensorNV ReduceNV PerElementNV TransposeNV"),
];
const VARIABLES = {
  uvec3: joined("gl_", "GlobalInvocationID LocalInvocationID WorkGroupID WorkGroupSize NumWorkGroups"),
  uint: joined("gl_", "LocalInvocationIndex SubgroupSize SubgroupInvocationID SubgroupID NumSubgroups"),
  uvec4: joined("gl_Subgroup", "Eq Ge Gt Le Lt", "Mask"),
  int: [
    ...joined("gl_Scope", "Device Workgroup Subgroup Invocation"),
    ...joined("gl_MatrixUse", "A B Accumulator"),
    ...joined("gl_CooperativeMatrixLayout", "RowMajor ColumnMajor"),
  ],
  bool: ["true", "false"],
};
const EXTENSIONS = [
  ...joined(
    "GL_KHR_shader_subgroup_",
    "basic vote arithmetic ballot shuffle shuffle_relative clustered quad",
  ),
  ...joined("GL_EXT_shader_explicit_arithmetic_types", "- _int8 _int16 _int32 _int64 _float16 _float64"),
  ...joined("GL_EXT_shader_", "8bit_storage 16bit_storage atomic_float subgroup_extended_types_float16"),
  ...joined(
    "GL_EXT_",
    "control_flow_attributes debug_printf scalar_block_layout integer_dot_product bfloat16",
  ),
  ...joined("GL_EXT_buffer_reference", "- 2"),
  ...joined("GL_EXT_", "nonuniform_qualifier samplerless_texture_functions shader_image_load_formatted"),
  ...words("GL_KHR_cooperative_matrix GL_KHR_memory_scope_semantics GL_NV_cooperative_matrix2"),
];
const SNIPPETS = {
  "storage buffer": "layout(binding = ${0}) readonly buffer ${Name} { float ${name}[]; };",
  "storage image": "layout(binding = ${0}, ${rgba32f}) writeonly uniform image2D ${name};",
  "sampled image": "layout(binding = ${0}) uniform sampler2D ${name};",
  "push constants": "layout(push_constant) uniform Push { uint ${n}; };",
  "specialization constant": "layout(constant_id = ${0}) const uint ${NAME} = ${1};",
};

const lookup = (list) => Object.fromEntries(list.map((word) => [word, true]));
const options = (list, type, detail) =>
  list.map((label) => ({ label, type, detail, boost: /Mask$/.test(label) ? -1 : 0 }));

function directive(stream, state) {
  if (!state.startOfLine) return false;
  stream.match(/^\s*include\s*(<.*?>|".*?")|^\s*(version|extension|pragma)\b[^/]*|^\s*\w*/);
  return "meta";
}

const language = StreamLanguage.define(
  clike({
    name: "glsl",
    keywords: lookup(KEYWORDS),
    blockKeywords: lookup(BLOCKS),
    types: lookup(TYPES),
    builtin: lookup(FUNCTIONS),
    atoms: lookup([...Object.values(VARIABLES).flat(), ...QUALIFIERS]),
    number: /^(?:0x[\da-f]+|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(?:[lh]?f|u?[ls]|u)?/i,
    hooks: { "#": directive },
  }),
);

const builtIn = completeFromList([
  ...options([...KEYWORDS, ...QUALIFIERS], "keyword"),
  ...options(TYPES, "type"),
  ...options(FUNCTIONS, "function"),
  ...options(EXTENSIONS, "namespace"),
  ...Object.entries(VARIABLES).flatMap(([type, names]) => options(names, "constant", type)),
  ...Object.entries(SNIPPETS).map(([detail, text]) => snippetCompletion(text, { label: "layout", detail })),
]);
const KNOWN = new Set([KEYWORDS, QUALIFIERS, TYPES, FUNCTIONS, EXTENSIONS, Object.values(VARIABLES)].flat(2));

/** Names in this text, and in the other files. Numbers and single letters are not worth a list. */
function completion(otherTexts) {
  return (context) => {
    const word = context.matchBefore(/\w+/);
    if (!context.explicit && !/^[A-Za-z_]\w/.test(word?.text ?? "")) return null;
    const here = completeAnyWord(context)?.options.map((option) => option.label) ?? [];
    const elsewhere = otherTexts().flatMap((text) => text.match(/\b[A-Za-z_]\w{2,}/g) ?? []);
    const own = [...new Set([...here, ...elsewhere])].filter((name) => /^\D/.test(name) && !KNOWN.has(name));
    const found = builtIn(context);
    return found && { ...found, options: [...found.options, ...options(own, "variable")] };
  };
}

const colours = HighlightStyle.define([
  { tag: tags.keyword, class: "vk-keyword" },
  { tag: tags.typeName, class: "vk-type" },
  { tag: tags.standard(tags.variableName), class: "vk-function" },
  { tag: tags.atom, class: "vk-atom" },
  { tag: tags.number, class: "vk-number" },
  { tag: tags.string, class: "vk-string" },
  { tag: tags.meta, class: "vk-directive" },
  { tag: tags.comment, class: "vk-comment" },
]);

/** Where `text` declares `name`: as a macro, a struct, or after a type. In order, as offsets. */
export function declarations(text, name) {
  const code = text.replace(/\/\/.*|\/\*[^]*?\*\//g, (comment) => " ".repeat(comment.length));
  const pattern = new RegExp(`(#[ \\t]*)?\\b(\\w+)[ \\t]+${name}\\b`, "g");
  return [...code.matchAll(pattern)]
    .filter(([, hash, word]) => (hash ? word === "define" : !["return", "else", "case"].includes(word)))
    .map((found) => found.index + found[0].length - name.length);
}

export const glsl = (otherTexts) => [
  language,
  autocompletion({ icons: false, override: [ifNotIn(["comment", "string"], completion(otherTexts))] }),
  syntaxHighlighting(colours),
];
