"""Batches from a DataLoader's workers are kept, and with them their segments."""

import time

import torch

loader = torch.utils.data.DataLoader([torch.ones(1 << 18)] * 56, num_workers=1)
batches = []
for batch in loader:  # blamed
    batch.sum()
    batches.append(batch)
    time.sleep(0.03)
time.sleep(1)
