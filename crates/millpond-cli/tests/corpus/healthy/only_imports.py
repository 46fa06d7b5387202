"""Importing a framework takes seconds, and memory rises all that time."""

import torch

print(torch.ones(2).sum())
