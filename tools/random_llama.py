"""Write a llama model of random weights as a GGUF file, with the types that Q4_K_M gives its matrices.

    python tools/random_llama.py {tiny,1b,3b,8b} model.gguf

llama.cpp runs it as it would a trained model of that shape. What it says is noise, but finite, and depends on
every matrix. A token is a byte, so that llama-perplexity and llama-completion can read any text.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

import vkkit

BLOCK = 256  # weights in a block of q4_k or q6_k
DISTINCT_BLOCKS = 1024  # Quantizing is slow, so each matrix is drawn from this many blocks.


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    vocabulary: int
    tied: bool  # whether the embeddings also serve as the output matrix


SHAPES = {  # The large ones are those of Llama 3.2 and 3.1.
    "tiny": Shape(2, 256, 512, 4, 2, 512, tied=False),
    "1b": Shape(16, 2048, 8192, 32, 8, 128256, tied=True),
    "3b": Shape(28, 3072, 8192, 24, 8, 128256, tied=True),
    "8b": Shape(32, 4096, 14336, 32, 8, 128256, tied=False),
}


def tensors(shape: Shape) -> list[tuple[str, str, tuple[int, ...]]]:
    """The name, type and dimensions of each tensor."""
    width, hidden, kv_width = shape.width, shape.hidden, shape.width // shape.heads * shape.kv_heads
    found = [("token_embd", "q6_k" if shape.tied else "q4_k", (shape.vocabulary, width))]
    # Q4_K_M spends more bits in the first and last eighth of the layers, and in every third one between.
    low, high = shape.layers // 8, 7 * shape.layers // 8
    for layer in range(shape.layers):
        finer = "q4_k" if low <= layer < high and (layer - low) % 3 != 2 else "q6_k"
        found += [
            (f"blk.{layer}.attn_norm", "f32", (width,)),
            (f"blk.{layer}.attn_q", "q4_k", (width, width)),
            (f"blk.{layer}.attn_k", "q4_k", (kv_width, width)),
            (f"blk.{layer}.attn_v", finer, (kv_width, width)),
            (f"blk.{layer}.attn_output", "q4_k", (width, width)),
            (f"blk.{layer}.ffn_norm", "f32", (width,)),
            (f"blk.{layer}.ffn_gate", "q4_k", (hidden, width)),
            (f"blk.{layer}.ffn_up", "q4_k", (hidden, width)),
            (f"blk.{layer}.ffn_down", finer, (width, hidden)),
        ]
    found.append(("output_norm", "f32", (width,)))
    return found if shape.tied else [*found, ("output", "q6_k", (shape.vocabulary, width))]


def describe(writer: gguf.GGUFWriter, shape: Shape) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_K_M)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_context_length(16384)
    writer.add_block_count(shape.layers)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.hidden)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(500000.0)
    special, raw = ["<unk>", "<s>", "</s>"], [f"<0x{byte:02X}>" for byte in range(256)]
    filler = [f"[{index}]" for index in range(len(special) + len(raw), shape.vocabulary)]
    kinds = gguf.TokenType
    writer.add_tokenizer_model("llama")
    writer.add_token_list(special + raw + filler)
    writer.add_token_types(
        [kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL] + [kinds.BYTE] * len(raw) + [kinds.NORMAL] * len(filler)
    )


def write(path: str | Path, shape: Shape, seed: int = 0) -> Path:
    """Write the model a tensor at a time, and return its path."""
    path, random, pools = Path(path), np.random.default_rng(seed), {}
    draft = path.with_name(f"{path.name}.partial")
    writer = gguf.GGUFWriter(draft, "llama")
    describe(writer, shape)
    for name, dtype, dimensions in tensors(shape):
        kind = gguf.GGMLQuantizationType[dtype.upper()]
        in_bytes = gguf.quant_shape_to_byte_shape(dimensions, kind)
        writer.add_tensor_info(f"{name}.weight", in_bytes, np.dtype("u1"), int(np.prod(in_bytes)), kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for _, dtype, dimensions in tensors(shape):
        if dtype == "f32":
            writer.write_tensor_data(random.uniform(0.8, 1.2, dimensions).astype(np.float32))
            continue
        rows, columns = dimensions
        if (dtype, columns) not in pools:
            # At this scale a product is as large as its input.
            weights = vkkit.quantize(random.normal(0, columns**-0.5, (DISTINCT_BLOCKS, BLOCK)), dtype)
            pools[dtype, columns] = np.frombuffer(weights.tobytes(), np.uint8).reshape(DISTINCT_BLOCKS, -1)
        chosen = random.integers(DISTINCT_BLOCKS, size=rows * columns // BLOCK)
        writer.write_tensor_data(pools[dtype, columns].take(chosen, axis=0))
    writer.close()
    return draft.replace(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("path")
    arguments = parser.parse_args()
    write(arguments.path, SHAPES[arguments.shape])
