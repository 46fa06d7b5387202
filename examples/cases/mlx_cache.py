"""MLX keeps every freed buffer, and releases them one by one at exit. Add `--limit` to cure it."""

import sys
import time

import mlx.core as mx

mx.set_cache_limit(32 << 20 if "--limit" in sys.argv else 8 << 30)
total = 0.0
for tokens in range(200, 1000, 4):
    hidden = mx.ones((tokens, 2048))
    total += (hidden * 2).sum().item()
    time.sleep(0.015)
print(total)
print(f"MLX's cache has {mx.get_cache_memory() >> 20} MiB", file=sys.stderr)
