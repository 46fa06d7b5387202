"""Trains a small transformer on batches of changing length."""

import random

import report
import torch
from torch import nn

torch.manual_seed(0)
rng = random.Random(1)
layer = nn.TransformerEncoderLayer(256, 8, 1024, dropout=0.0, batch_first=True)
model = nn.Sequential(
    nn.Embedding(8000, 256), nn.TransformerEncoder(layer, 4), nn.Linear(256, 8000)
)
optimizer = torch.optim.AdamW(model.parameters())
losses = []
report.start()
for _ in range(12):
    tokens = torch.randint(8000, (8, rng.randint(48, 384)))
    loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
report.finish(sum(losses))
