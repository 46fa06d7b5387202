"""A running mean of the loss keeps every step's autograd graph."""

import time

import torch

model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
mean, end = torch.zeros(()), time.monotonic() + 3
while time.monotonic() < end:
    batch = torch.randn(16, 32)
    hidden = model(batch)  # blamed
    mean = 0.99 * mean + 0.01 * hidden.mean()
    time.sleep(0.001)
