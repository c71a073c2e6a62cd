"""The collectives, through torch.distributed. Every rank works out what all ranks hold."""

import functools
import os
import random
import time
import unittest

import torch
import torch.distributed as dist
from ranks import RanksTest, on_ranks
from tensors import LARGE, values
from torch.distributed import ReduceOp

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
COMPLEX = [torch.complex64, torch.complex128]
MOVABLE = [*FLOATS, *INTEGERS, *COMPLEX, torch.bool]
REDUCTIONS = [
    (ReduceOp.SUM, torch.add, [*FLOATS, *INTEGERS, *COMPLEX, torch.bool]),
    (ReduceOp.PRODUCT, torch.mul, [*FLOATS, *INTEGERS, torch.bool]),
    (ReduceOp.MIN, torch.minimum, [*FLOATS, *INTEGERS, torch.bool]),
    (ReduceOp.MAX, torch.maximum, [*FLOATS, *INTEGERS, torch.bool]),
    (ReduceOp.BAND, torch.bitwise_and, [*INTEGERS, torch.bool]),
    (ReduceOp.BOR, torch.bitwise_or, [*INTEGERS, torch.bool]),
    (ReduceOp.BXOR, torch.bitwise_xor, [*INTEGERS, torch.bool]),
]


class Case:
    """One random call, which all ranks draw alike, but each lays out in its own way."""

    def __init__(self, test, seed, dtype, op=None, combine=None):
        self.rank, self.ranks = test.rank, range(test.size)
        self.seed, self.dtype, self.op, self.combine = seed, dtype, op, combine
        self.dice, self.own_dice = random.Random(seed), random.Random(f"{seed} {test.rank}")
        self.root = self.dice.choice(self.ranks)
        self.rows = self.dice.choice([0, 1, 2, 5, 5, 7, 7, 3001])
        self.uneven = [[self.dice.randrange(4) for _ in self.ranks] for _ in self.ranks]
        self.is_async = self.own_dice.random() < 0.5

    def block(self, owner, index=0, rows=None):
        rows = self.rows if rows is None else rows
        return values((rows, 2, 3), self.dtype, self.seed * 100 + owner * 10 + index)

    def total(self, index=0, rows=None):
        return functools.reduce(self.combine, [self.block(r, index, rows) for r in self.ranks])

    def laid_out(self, tensor):
        layout = self.own_dice.randrange(5)
        if layout == 0:
            return (
                tensor.permute(2, 1, 0)
                .clone(memory_format=torch.contiguous_format)
                .permute(2, 1, 0)
            )
        if layout == 1:
            return tensor.repeat_interleave(2, dim=0)[::2]
        return tensor.clone()

    def like(self, expected):
        if isinstance(expected, list):
            return [self.like(each) for each in expected]
        return self.laid_out(torch.full_like(expected, 9))

    def call(self, function, *arguments, **options):
        work = function(*arguments, **options, async_op=self.is_async)
        if self.is_async:
            work.wait()

    def all_reduce(self):
        tensor = self.laid_out(self.block(self.rank))
        self.call(dist.all_reduce, tensor, self.op)
        return tensor, self.total()

    def all_reduce_coalesced(self):
        tensors = [self.laid_out(self.block(self.rank, i, rows=i * 2)) for i in range(3)]
        self.call(dist.all_reduce_coalesced, tensors, self.op)
        return tensors, [self.total(i, rows=i * 2) for i in range(3)]

    def reduce(self):
        tensor = self.laid_out(self.block(self.rank))
        self.call(dist.reduce, tensor, self.root, self.op)
        return tensor, self.total() if self.rank == self.root else self.block(self.rank)

    def reduce_scatter(self, rows=None):
        rows = rows or [self.rows for _ in self.ranks]
        expected = self.total(self.rank, rows[self.rank])
        output = self.like(expected)
        inputs = [self.laid_out(self.block(self.rank, r, rows[r])) for r in self.ranks]
        self.call(dist.reduce_scatter, output, inputs, self.op)
        return output, expected

    def reduce_scatter_uneven(self):
        return self.reduce_scatter(self.uneven[0])

    def reduce_scatter_tensor(self):
        expected = self.total(self.rank)
        output = self.like(expected)
        whole = self.laid_out(torch.cat([self.block(self.rank, r) for r in self.ranks]))
        self.call(dist.reduce_scatter_tensor, output, whole, self.op)
        return output, expected

    def broadcast(self):
        tensor = self.laid_out(self.block(self.rank))
        self.call(dist.broadcast, tensor, self.root)
        return tensor, self.block(self.root)

    def all_gather(self, rows=None):
        expected = [self.block(r, 0, rows and rows[r]) for r in self.ranks]
        outputs = self.like(expected)
        self.call(dist.all_gather, outputs, self.laid_out(expected[self.rank]))
        return outputs, expected

    def all_gather_uneven(self):
        return self.all_gather(self.uneven[0])

    def all_gather_into_tensor(self):
        expected = torch.cat([self.block(r) for r in self.ranks])
        output = self.like(expected)
        self.call(dist.all_gather_into_tensor, output, self.laid_out(self.block(self.rank)))
        return output, expected

    def all_gather_coalesced(self):
        expected = [[self.block(r, i, rows=i + 1) for i in range(2)] for r in self.ranks]
        outputs = self.like(expected)
        self.call(dist.all_gather_coalesced, outputs, list(map(self.laid_out, expected[self.rank])))
        return outputs, expected

    def gather(self):
        expected = [self.block(r) for r in self.ranks if self.rank == self.root]
        outputs = self.like(expected)
        self.call(dist.gather, self.laid_out(self.block(self.rank)), outputs or None, self.root)
        return outputs, expected

    def scatter(self):
        expected = self.block(self.root, self.rank)
        output = self.like(expected)
        inputs = [self.laid_out(self.block(self.root, r)) for r in self.ranks]
        self.call(dist.scatter, output, inputs if self.rank == self.root else None, self.root)
        return output, expected

    def exchanged(self, rows):
        inputs = [self.block(self.rank, r, rows[self.rank][r]) for r in self.ranks]
        return inputs, [self.block(r, self.rank, rows[r][self.rank]) for r in self.ranks]

    def all_to_all(self):
        inputs, expected = self.exchanged(self.uneven)
        outputs = self.like(expected)
        self.call(dist.all_to_all, outputs, list(map(self.laid_out, inputs)))
        return outputs, expected

    def all_to_all_single(self, rows=None):
        inputs, expected = self.exchanged(rows or [[self.rows] * len(self.ranks)] * len(self.ranks))
        splits = [list(map(len, expected)), list(map(len, inputs))] if rows else []
        output = self.like(torch.cat(expected))
        self.call(dist.all_to_all_single, output, self.laid_out(torch.cat(inputs)), *splits)
        return output, torch.cat(expected)

    def all_to_all_uneven(self):
        return self.all_to_all_single(self.uneven)


REDUCING = [name for name in vars(Case) if "reduce" in name]
MOVING = [
    name
    for name in vars(Case)
    if name.startswith(("broadcast", "all_gather", "gather", "scatter", "all_to_all"))
]


class Collectives(RanksTest):
    def check_every_form(self):
        cases = [(name, dtype) for name in MOVING for dtype in MOVABLE]
        for op, combine, dtypes in REDUCTIONS:
            cases += [(name, dtype, op, combine) for name in REDUCING for dtype in dtypes]
        for seed, (name, *arguments) in enumerate(cases):
            try:
                self.assertSame(*getattr(Case(self, seed, *arguments), name)())
            except Exception as error:
                raise AssertionError(f"seed {seed}: {name} of {arguments}") from error

    test_every_form_alone = on_ranks(1)(check_every_form)
    test_every_form_on_three_ranks = on_ranks(3)(check_every_form)

    @on_ranks(2, joins=False)
    def test_every_form_over_tcp(self):
        os.environ["RISER_TRANSPORT"] = "tcp"
        self.join()
        self.check_every_form()

    @on_ranks(2)
    def test_scaled_sums(self):
        for dtype in [*FLOATS, *COMPLEX]:
            blocks = [values((LARGE,), dtype, rank) for rank in range(2)]
            mean = blocks[self.rank].clone()
            dist.all_reduce(mean, ReduceOp.AVG)
            self.assertSame(mean, (blocks[0] + blocks[1]) / 2)
        for dtype in FLOATS:
            for factor in (0.5 + self.rank, torch.tensor([0.5 + self.rank])):
                output = torch.empty(1, dtype=dtype)
                both = torch.tensor([2, 4], dtype=dtype)
                dist.reduce_scatter_tensor(output, both, dist._make_nccl_premul_sum(factor))
                self.assertSame(output, both[self.rank : self.rank + 1] * 2)

    @on_ranks(3)
    def test_tensors_that_overlap(self):
        mine = torch.arange(6.0) + 10 * self.rank
        everyones = [torch.arange(6.0) + 10 * rank for rank in range(3)]
        for starts in ([0, 0, 0], [1, 1, 3], [0, 2, 4]):
            own = slice(starts[self.rank], starts[self.rank] + 2)
            whole = mine.clone()
            dist.reduce_scatter_tensor(whole[own], whole)
            self.assertSame(whole[own], sum(everyones).chunk(3)[self.rank])
            whole = mine.clone()
            dist.all_gather_into_tensor(whole, whole[own])
            self.assertSame(whole, torch.cat([x[i : i + 2] for x, i in zip(everyones, starts)]))
        for splits in ([], [[2, 2, 2]] * 2):
            whole = mine.clone()
            dist.all_to_all_single(whole, whole, *splits)
            self.assertSame(whole, torch.cat([each.chunk(3)[self.rank] for each in everyones]))

    @on_ranks(2)
    def test_coalescing(self):
        for device in (None, torch.device("cpu")):
            inputs = [torch.full((2 * n,), 1.0 + self.rank) for n in (1, 3)]
            gathered = [torch.empty(2 * len(each)) for each in inputs]
            scattered = [torch.empty(len(each) // 2) for each in inputs]
            for call, outputs in (
                (dist.all_gather_into_tensor, gathered),
                (dist.reduce_scatter_tensor, scattered),
            ):
                with dist._coalescing_manager(device=device):
                    for pair in zip(outputs, inputs):
                        call(*pair)
            halves = torch.tensor([1.0, 2.0])
            self.assertSame(gathered, [halves.repeat_interleave(n) for n in (2, 6)])
            self.assertSame(scattered, [torch.full((n,), 3.0) for n in (1, 3)])

    @unittest.skipUnless(hasattr(dist, "gather_single"), "this PyTorch lacks it")
    @on_ranks(2)
    def test_gather_into_one_tensor(self):
        output = torch.zeros(4)
        dist.gather_single(torch.full((2,), 1.0 + self.rank), output, dst=1)
        self.assertEqual(output.tolist(), [1, 1, 2, 2] if self.rank == 1 else [0] * 4)

    @on_ranks(3)
    def test_sparse_tensors(self):
        dense = [
            values((5, 2), seed=rank) * (torch.arange(5) < 2 * rank)[:, None] for rank in range(3)
        ]
        sparse = dense[self.rank].to_sparse(1)
        (result,) = dist.all_reduce(sparse, async_op=True).get_future().wait()
        self.assertSame([sparse.to_dense(), result.to_dense()], [sum(dense)] * 2)

    @on_ranks(3)
    def test_objects(self):
        objects = [{"rank": rank, "text": "x" * 1000 * rank} for rank in range(3)]
        mine, found = objects[self.rank], [None] * 3
        dist.all_gather_object(found, mine)
        self.assertEqual(found, objects)
        found = [None] * 3 if self.rank == 1 else None
        dist.gather_object(mine, found, dst=1)
        self.assertEqual(found, objects if self.rank == 1 else None)
        found = [mine]
        dist.broadcast_object_list(found, src=2)
        self.assertEqual(found, objects[2:])
        dist.scatter_object_list(found, objects if self.rank == 0 else None)
        self.assertEqual(found, [mine])
        if self.rank == 2:
            dist.send_object_list([mine], dst=0)
        elif self.rank == 0:
            self.assertEqual((dist.recv_object_list(found, src=2), found), (2, objects[2:]))

    @on_ranks(2)
    def test_a_barrier_waits_for_all(self):
        if self.rank == 1:
            self.hear("entered")
            dist.barrier()
            return
        work = dist.barrier(async_op=True)
        time.sleep(0.05)
        self.assertFalse(work.is_completed())
        self.tell("entered")
        work.wait()


if __name__ == "__main__":
    unittest.main()
