"""Calls in which a rank has several tensors, and 16-bit integers."""

import functools
import unittest

import torch
import torch.distributed as dist
from collectives_test import REDUCTIONS
from ranks import RanksTest, on_ranks
from tensors import LARGE, values
from torch.distributed import ReduceOp


def several(rank, dtype=torch.float32, rows=5):
    """The second is not contiguous."""
    first, second, third = (values((rows, 2), dtype, 3 * rank + index) for index in range(3))
    return [first, second.t().contiguous().t(), third]


def all_reduce(group, tensors, op):
    group.allreduce(tensors, op).wait()
    return tensors


def broadcast(group, tensors, root_tensor=1):
    options = dist.BroadcastOptions()
    options.rootRank, options.rootTensor = 1, root_tensor
    group.broadcast(tensors, options).wait()
    return tensors


def all_gather(group, tensors):
    outputs = [[torch.empty_like(each) for each in tensors * group.size()] for _ in tensors]
    group.allgather(outputs, tensors).wait()
    return outputs


def sum_sparse(group, tensors):
    sums = all_reduce(group, [each.to_sparse() for each in tensors], ReduceOp.SUM)
    return [each.to_dense() for each in sums]


class Lists(RanksTest):
    @on_ranks(2)
    def test_results_are_gloos(self):
        gloo = dist.new_group(backend="gloo")
        sums = [functools.partial(all_reduce, op=op) for op in (ReduceOp.SUM, ReduceOp.MAX)]
        for call in [*sums, broadcast, all_gather, sum_sparse]:
            expected = call(gloo, [each.contiguous() for each in several(self.rank)])
            self.assertSame(call(dist.group.WORLD, several(self.rank)), expected)
        # Gloo divides only the first tensor.
        average = all_reduce(gloo, [each.contiguous() for each in several(self.rank)], ReduceOp.AVG)
        found = all_reduce(dist.group.WORLD, several(self.rank), ReduceOp.AVG)
        self.assertSame(found, [average[0]] * 3)

    @on_ranks(2)
    def test_every_reduction(self):
        cases = [(op, combine, dtype, 5) for op, combine, dtypes in REDUCTIONS for dtype in dtypes]
        cases += [(ReduceOp.SUM, torch.add, torch.int16, rows) for rows in (0, LARGE)]
        for op, combine, dtype, rows in cases:
            # Two each, since a product of more would not be exact in bfloat16.
            mine, theirs = (several(rank, dtype, rows)[:2] for rank in (self.rank, 1 - self.rank))
            total = functools.reduce(combine, mine + theirs)
            self.assertSame(all_reduce(dist.group.WORLD, mine, op), [total, total])

    @on_ranks(2)
    def test_bad_lists_are_refused(self):
        group, one = dist.group.WORLD, torch.ones(1)
        for cause, call in {
            "2 elements, but it needs 1": lambda: group.allreduce([one, torch.ones(2)]),
            "mix the types Float and Double": lambda: broadcast(group, [one, one.double()]),
            "share memory": lambda: group.allreduce([one, one]),
            "rootTensor is 1, but": lambda: broadcast(group, [one]),
            "1 outputs for 2 inputs": lambda: group.allgather([[one] * 4], [one, one]),
            "2 items for 2 ranks, .* 4": lambda: group.allgather([[one] * 2] * 2, [one, one]),
            "must all be sparse": lambda: group.allreduce([one.to_sparse(), one]),
            "takes one tensor": lambda: group.reduce([one, one + 1], dist.ReduceOptions()),
        }.items():
            with self.assertRaisesRegex(ValueError, cause):
                call()
        self.assertWorks()


class ShortIntegers(RanksTest):
    @on_ranks(3)
    def test_they_wrap_and_divide_as_other_integers_do(self):
        generator = torch.Generator().manual_seed(0)
        for dtype in (torch.int16, torch.uint16):
            limits = torch.iinfo(dtype)
            given = torch.randint(limits.min, limits.max + 1, (3, 1000), generator=generator)
            given[:, 0], given[:, 1] = limits.min, limits.max
            wrapped_sum = given.sum(0).to(dtype).long()
            for op, expected in [
                (ReduceOp.SUM, wrapped_sum),
                (ReduceOp.AVG, wrapped_sum.div(3, rounding_mode="trunc")),
                (ReduceOp.PRODUCT, given.prod(0)),
                (ReduceOp.MIN, given.amin(0)),
                (ReduceOp.MAX, given.amax(0)),
            ]:
                tensor = given[self.rank].to(dtype)
                dist.all_reduce(tensor, op)
                self.assertEqual(tensor.tolist(), expected.to(dtype).tolist(), (dtype, op))


if __name__ == "__main__":
    unittest.main(warnings="ignore")
