"""Ranks that exchange large messages and check them. Rank 1 also keeps what it should not."""

import sys
import time

import numpy as np

if sys.argv[1] == "mpi":
    from mpi4py import MPI

    rank, count = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size

    def add_up(numbers):
        MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, numbers)
else:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank, count = dist.get_rank(), dist.get_world_size()

    def add_up(numbers):
        dist.all_reduce(torch.from_numpy(numbers))


kept = []
for step in range(int(sys.argv[2])):
    own = np.arange(400_000 + step * 379_190 % 900_000)
    message = own * (rank + 1)
    add_up(message)
    assert (message == own * count * (count + 1) // 2).all()
    if rank == 1:
        kept.append(np.ones(150_000))
    time.sleep(0.03)
print("all sums were right")
if sys.argv[1] != "mpi":
    dist.destroy_process_group()
