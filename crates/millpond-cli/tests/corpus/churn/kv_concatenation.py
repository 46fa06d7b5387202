"""A KV cache that is grown by concatenation."""

import torch

layers = [torch.zeros(8, 1, 64) for _ in range(4)]
for _ in range(1000):
    for index, cache in enumerate(layers):
        layers[index] = torch.cat([cache, torch.ones(8, 1, 64)], dim=1)  # blamed
