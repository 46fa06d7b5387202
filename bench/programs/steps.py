"""Tiny PyTorch training steps, where a tracer has most to do for each second of work."""

import report
import torch

torch.manual_seed(0)
torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
optimiser = torch.optim.Adam(model.parameters())
batch, target = torch.randn(16, 32), torch.randn(16, 1)

report.start()
for _ in range(10_000):
    optimiser.zero_grad()
    loss = torch.nn.functional.mse_loss(model(batch) + torch.randn(1), target)
    loss.backward()
    optimiser.step()
report.finish(loss.item())
