"""vLLM's calls, through ctypes as its wrapper makes them, in a process for each virtual card."""

import ctypes
import multiprocessing.connection
import os
import shutil
import struct
import tempfile
import threading
import unittest
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_void_p

FLOAT, SUM = 7, 0
HIDDEN = 64  # Elements in a token's activations.
REPLAYS = 1000


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_byte * 128)]


BUFFERS = [c_void_p, c_void_p, c_size_t, c_int]
PEER = [c_void_p, c_size_t, c_int, c_int]
WHERE = [c_void_p, c_void_p]  # The communicator and the stream.
# If one of these were missing, vLLM would silently do without the library.
FUNCTIONS = {
    "ncclGetErrorString": [c_int],
    "ncclGetLastError": [c_void_p],
    "ncclGetVersion": [POINTER(c_int)],
    "ncclGetUniqueId": [POINTER(UniqueId)],
    "ncclCommInitRank": [POINTER(c_void_p), c_int, UniqueId, c_int],
    "ncclAllReduce": [*BUFFERS, c_int, *WHERE],
    "ncclReduce": [*BUFFERS, c_int, c_int, *WHERE],
    "ncclAllGather": [*BUFFERS, *WHERE],
    "ncclReduceScatter": [*BUFFERS, c_int, *WHERE],
    "ncclBroadcast": [*BUFFERS, c_int, *WHERE],
    "ncclSend": [*PEER, *WHERE],
    "ncclRecv": [*PEER, *WHERE],
    "ncclCommDestroy": [c_void_p],
    "ncclCommAbort": [c_void_p],
    "ncclCommSuspend": [c_void_p, c_int],
    "ncclCommResume": [c_void_p],
    "ncclGroupStart": [],
    "ncclGroupEnd": [],
}


class Nccl:
    def __init__(self, path, mode=ctypes.RTLD_LOCAL):
        self.library = ctypes.CDLL(path, mode)
        for name, arguments in FUNCTIONS.items():
            getattr(self.library, name).argtypes = arguments
        self.library.ncclGetLastError.restype = c_char_p

    def __call__(self, name, *arguments):
        result = getattr(self.library, "nccl" + name)(*arguments)
        assert result == 0, (name, result, self.library.ncclGetLastError(None))


class Worker:
    """One rank, with its card, its stream and a communicator."""

    def __init__(self, runtime, nccl, rank, ranks, ids):
        self.runtime, self.nccl, self.rank, self.ranks = runtime, nccl, rank, ranks
        self.comm, self.stream = c_void_p(), c_void_p()
        self.hip("SetDevice", rank)
        self.hip("StreamCreateWithFlags", byref(self.stream), 1)
        unique_id = UniqueId()
        if rank == 0:
            nccl("GetUniqueId", byref(unique_id))
            for queue in ids[1:]:
                queue.put(bytes(unique_id))
        else:
            unique_id = UniqueId.from_buffer_copy(ids[rank].get())
        nccl("CommInitRank", byref(self.comm), ranks, unique_id, rank)
        self.check_sum([1.0])

    def hip(self, name, *arguments):
        status = getattr(self.runtime, "hip" + name)(*arguments)
        assert status == 0, (name, status)

    def call(self, name, *arguments):
        self.nccl(name, *arguments, self.comm, self.stream)

    def tensor(self, values):
        address = c_void_p()
        self.hip("Malloc", byref(address), c_size_t(4 * len(values)))
        self.write(address.value, values)
        return address.value

    def write(self, address, values):
        data = struct.pack(f"{len(values)}f", *values)
        self.hip("MemcpyAsync", c_void_p(address), data, c_size_t(len(data)), 1, self.stream)

    def expect(self, address, values):
        data = ctypes.create_string_buffer(4 * len(values))
        self.hip("MemcpyAsync", data, c_void_p(address), c_size_t(len(data)), 2, self.stream)
        self.hip("StreamSynchronize", self.stream)
        found = list(struct.unpack(f"{len(values)}f", data))
        assert found == values, (self.rank, found, values)

    def check_sum(self, values):
        output = self.tensor([0.0] * len(values))
        self.call("AllReduce", self.tensor(values), output, len(values), FLOAT, SUM)
        self.expect(output, [value * self.ranks for value in values])

    def capture(self, body):
        """Captures on a stream of its own, and keeps only the executable graph."""
        usual, self.stream = self.stream, c_void_p()
        graph, executable = c_void_p(), c_void_p()
        self.hip("StreamSynchronize", usual)
        self.hip("StreamCreateWithFlags", byref(self.stream), 1)
        body()  # Once as a warm-up.
        self.hip("StreamBeginCapture", self.stream, 0)
        body()
        self.hip("StreamEndCapture", self.stream, byref(graph))
        self.hip("GraphInstantiateWithFlags", byref(executable), graph, ctypes.c_ulonglong(1))
        self.hip("GraphDestroy", graph)
        self.hip("StreamSynchronize", self.stream)
        self.stream = usual
        return executable


def exchange_uneven_batches(worker):
    """Every call of a group names the same local buffer, though only its root uses that."""
    sizes = [5, 0, 2][: worker.ranks]
    starts = [sum(sizes[:rank]) for rank in range(worker.ranks)]
    whole = [float(rank + 1) for rank, size in enumerate(sizes) for _ in range(size)]
    part = [worker.rank + 1.0] * sizes[worker.rank]
    mine, gathered = worker.tensor(part), worker.tensor([0.0] * len(whole))
    worker.nccl("GroupStart")
    for root, size in enumerate(sizes):
        worker.call("Broadcast", mine, gathered + 4 * starts[root], size, FLOAT, root)
    worker.nccl("GroupEnd")
    worker.expect(gathered, whole)

    worker.nccl("GroupStart")
    for root, size in enumerate(sizes):
        worker.call("Reduce", gathered + 4 * starts[root], mine, size, FLOAT, SUM, root)
    worker.nccl("GroupEnd")
    worker.expect(mine, [value * worker.ranks for value in part])


def pass_down_the_pipeline(worker):
    activations = worker.tensor([float(worker.rank)] * HIDDEN)
    if worker.rank > 0:
        worker.call("Recv", activations, HIDDEN, FLOAT, worker.rank - 1)
    if worker.rank < worker.ranks - 1:
        worker.call("Send", activations, HIDDEN, FLOAT, worker.rank + 1)
    worker.expect(activations, [0.0] * HIDDEN)


def decode(worker, replays):
    """Replays a graph for each batch size, with eager calls between. Returns the graphs."""
    ranks = worker.ranks
    hidden, summed = worker.tensor([0.0] * 2 * HIDDEN), worker.tensor([0.0] * 2 * HIDDEN)
    logits = worker.tensor([0.0] * 2 * HIDDEN * ranks)

    def model(count):
        worker.call("AllReduce", hidden, summed, count, FLOAT, SUM)
        worker.call("AllGather", summed, logits, count, FLOAT)

    graphs = {
        count: worker.capture(lambda count=count: model(count)) for count in (2 * HIDDEN, HIDDEN)
    }

    def step(number, count):
        worker.write(hidden, [float(number * i + worker.rank) for i in range(count)])
        worker.hip("GraphLaunch", graphs[count], worker.stream)
        sums = [float(number * i * ranks + sum(range(ranks))) for i in range(count)]
        worker.expect(logits, sums * ranks)

    for number in range(replays):
        step(number, HIDDEN)
        if number % 100 == 50:
            worker.check_sum([float(number)] * 3000)  # A prompt, which runs eagerly.
            step(-number, 2 * HIDDEN)
    return graphs.values()


def serve(rank, ranks, replays, ids, torch_copy, environment):
    for name in list(os.environ):
        if name.startswith(("RISER_", "NCCL_", "HIP_VISIBLE", "GPU_MAX")):
            del os.environ[name]
    os.environ.update(environment, RISER_TIMEOUT="120", NCCL_CONF_FILE="none")
    # PyTorch has loaded the runtime and its own copy of the library by now.
    runtime = ctypes.CDLL(os.environ["HIP_RUNTIME"], ctypes.RTLD_GLOBAL)
    torch = Worker(runtime, Nccl(torch_copy, ctypes.RTLD_GLOBAL), rank, ranks, ids)
    nccl = Nccl(os.environ["VLLM_NCCL_SO_PATH"])
    version = c_int()
    nccl("GetVersion", byref(version))
    assert len(str(version.value)) == 5, version

    worker = Worker(runtime, nccl, rank, ranks, ids)
    exchange_uneven_batches(worker)
    pass_down_the_pipeline(worker)
    nccl("CommSuspend", worker.comm, 1)
    nccl("CommResume", worker.comm)
    graphs = decode(worker, replays)
    torch.check_sum([2.0])

    def abort():
        worker.hip("SetDevice", rank)
        nccl("CommAbort", worker.comm)
        aborted.set()

    aborted = threading.Event()
    threading.Thread(target=abort, daemon=True).start()
    assert aborted.wait(120), "the abort waits for the graphs"
    for graph in graphs:
        worker.hip("GraphExecDestroy", graph)
    worker.hip("DeviceSynchronize")
    worker.hip("GetLastError")
    torch.nccl("CommDestroy", torch.comm)


class Vllm(unittest.TestCase):
    def run_workers(self, rig, ranks, replays, **environment):
        environment["RISER_VGPU"] = f"{rig}:{ranks}"
        context = multiprocessing.get_context("spawn")
        ids = [context.SimpleQueue() for _ in range(ranks)]
        with tempfile.TemporaryDirectory() as folder:
            copy = shutil.copy(os.environ["VLLM_NCCL_SO_PATH"], folder)
            workers = [
                context.Process(target=serve, args=(rank, ranks, replays, ids, copy, environment))
                for rank in range(ranks)
            ]
            for worker in workers:
                worker.start()
                self.addCleanup(worker.kill)
            while workers:
                multiprocessing.connection.wait([worker.sentinel for worker in workers])
                for worker in [each for each in workers if each.exitcode is not None]:
                    self.assertEqual(worker.exitcode, 0)
                    workers.remove(worker)

    def test_two_cards_with_p2p(self):
        self.run_workers("p2p", 2, REPLAYS, RISER_VGPU_ABI="7")

    def test_two_cards_without_p2p_on_one_hardware_queue(self):
        self.run_workers("no-p2p", 2, REPLAYS, RISER_VGPU_ABI="6", GPU_MAX_HW_QUEUES="1")

    def test_three_cards_whose_graphs_keep_no_user_objects(self):
        self.run_workers("one-way-p2p", 3, 60, RISER_VGPU_ABI="5", GPU_MAX_HW_QUEUES="1")


if __name__ == "__main__":
    unittest.main()
