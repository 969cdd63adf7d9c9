"""Download SmolLM2-135M-Instruct (269 MB) and write it as a GGUF file that llama.cpp runs.

import smollm2
model = smollm2.convert("smollm2-q8_0.gguf")
"""

import json
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  It gives NumPy the bfloat16 in which the weights are stored.
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _download_json(name: str) -> dict:
    return json.loads(Path(hf_hub_download(REPOSITORY, name)).read_text(encoding="utf-8"))


def _add_settings(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_name("SmolLM2-135M-Instruct")
    writer.add_license("apache-2.0")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _add_tokenizer(writer: gguf.GGUFWriter, config: dict) -> None:
    tokenizer = _download_json("tokenizer.json")
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType["CONTROL" if token in special else "NORMAL"] for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(_download_json("tokenizer_config.json")["chat_template"])


def _pair_rows(matrix: np.ndarray, head_size: int) -> np.ndarray:
    """The checkpoint's rope pairs the two halves of a head, and llama.cpp's pairs neighbours."""
    halves = matrix.reshape(-1, 2, head_size // 2, matrix.shape[1])
    return halves.transpose(0, 2, 1, 3).reshape(matrix.shape)


def convert(path: str | Path, dtype: str = "q8_0") -> Path:
    """Write the model to `path`, and return that. `dtype` is the matrices' type: "q8_0", "q4_0" or "f16"."""
    if dtype not in ("q8_0", "q4_0", "f16"):
        raise ValueError(f'dtype must be "q8_0", "q4_0" or "f16", not {dtype!r}')
    path, config = Path(path), _download_json("config.json")
    draft = path.with_name(f"{path.name}.partial")
    writer = gguf.GGUFWriter(draft, "llama")
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{dtype.upper()}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_settings(writer, config)
    _add_tokenizer(writer, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, stored in load_file(hf_hub_download(REPOSITORY, "model.safetensors")).items():
        values = stored.astype(np.float32)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            values = _pair_rows(values, config["hidden_size"] // config["num_attention_heads"])
        kind = gguf.GGMLQuantizationType[dtype.upper() if values.ndim == 2 else "F32"]
        writer.add_tensor(names.get_name(name, [".weight"]), gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return draft.replace(path)
