"""Tiny training steps that keep nothing."""

import time

import torch

model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
optimiser, end = torch.optim.Adam(model.parameters()), time.monotonic() + 3
while time.monotonic() < end:
    optimiser.zero_grad()
    model(torch.randn(16, 32)).square().mean().backward()
    optimiser.step()
