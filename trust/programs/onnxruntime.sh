python - <<'END'
import hashlib, huggingface_hub, numpy as np, onnxruntime
session = onnxruntime.InferenceSession(huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
random, digest = np.random.default_rng(0), hashlib.sha256()
for _ in range(25):
    tokens = random.integers(1000, 20000, (random.integers(1, 8), random.integers(8, 300)))
    inputs = {"input_ids": tokens, "attention_mask": tokens * 0 + 1, "token_type_ids": tokens * 0}
    digest.update(session.run(None, inputs)[0].tobytes())
print(digest.hexdigest())
END
