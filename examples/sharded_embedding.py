"""Trains an embedding table that is spread over all ranks, beside torch.nn.Embedding.

torchrun --nproc-per-node 2 sharded_embedding.py
"""

import os

import riser
import torch
import torch.distributed as dist

ROWS, WIDTH, BATCH, RATE = 10_000, 128, 256, 0.01

if torch.cuda.is_available():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
rank, size = dist.get_rank(), dist.get_world_size()
table = riser.Region(ROWS * WIDTH * 4, page_bytes=WIDTH * 4, homes="interleaved")

torch.manual_seed(0)  # Every rank keeps the same reference, and knows all batches.
reference = torch.nn.Embedding(ROWS, WIDTH).to(table.device)
optimiser = torch.optim.SGD(reference.parameters(), RATE)
if rank == 0:
    table.put(reference.weight)
for _step in range(10):
    batches = (ROWS ** torch.rand(size, BATCH) - 1).long().to(table.device)  # Low rows are hot.
    table.barrier()
    rows = table.gather(batches[rank], torch.empty(BATCH, WIDTH, device=table.device))
    torch.testing.assert_close(rows, reference(batches[rank]))
    table.barrier()
    table.scatter_add(batches[rank], -RATE * rows)  # The gradient of the loss below.
    optimiser.zero_grad()
    (reference(batches).square().sum() / 2).backward()
    optimiser.step()
table.check()
print(f"rank {rank}: every lookup matches torch.nn.Embedding")
table.close()
dist.destroy_process_group()
