"""Writes a small Llama with random weights for llama.cpp."""

import sys

import gguf
import numpy as np

WIDTH, HIDDEN, LAYERS = 256, 512, 4
tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
kinds = [gguf.TokenType.UNKNOWN, *[gguf.TokenType.CONTROL] * 2, *[gguf.TokenType.BYTE] * 256]
model = gguf.GGUFWriter(sys.argv[1], "llama")
model.add_context_length(8192)
model.add_embedding_length(WIDTH)
model.add_feed_forward_length(HIDDEN)
model.add_block_count(LAYERS)
model.add_head_count(4)
model.add_layer_norm_rms_eps(1e-5)
model.add_tokenizer_model("llama")
model.add_token_list(tokens)
model.add_token_types(kinds)

shapes: dict[str, tuple[int, ...]] = {"output_norm": (WIDTH,)}
shapes |= dict.fromkeys(["token_embd", "output"], (len(tokens), WIDTH))
for layer in range(LAYERS):
    for names, shape in [
        ("attn_norm ffn_norm", (WIDTH,)),
        ("attn_q attn_k attn_v attn_output", (WIDTH, WIDTH)),
        ("ffn_gate ffn_up", (HIDDEN, WIDTH)),
        ("ffn_down", (WIDTH, HIDDEN)),
    ]:
        shapes |= {f"blk.{layer}.{name}": shape for name in names.split()}
random = np.random.default_rng(0)
for name, size in shapes.items():
    model.add_tensor(f"{name}.weight", random.standard_normal(size, np.float32) / 8)
model.write_header_to_file()
model.write_kv_data_to_file()
model.write_tensors_to_file()
model.close()
