"""MLX keeps every freed buffer, and releases them one by one at exit. Add `--limit` to cure it."""

import sys
import time

import mlx.core as mx

if "--limit" in sys.argv:
    mx.set_cache_limit(32 << 20)

total = 0.0
for tokens in range(200, 1000, 2):
    hidden = mx.ones((tokens, 2048))
    total += (hidden * 2).sum().item()
    time.sleep(0.005)
print(total)
print(f"MLX's cache has {mx.get_cache_memory() >> 20} MiB", file=sys.stderr)
