"""CUDA graphs as tapes, which replay on the memory that they captured and do not keep it alive."""

import weakref
from types import SimpleNamespace

import torch
from torch._C import DisableTorchFunction
from torch.utils._pytree import tree_map_only

from . import records
from .records import LOCK, CardError, require
from .streams import Stream, current_stream, default_stream, here, on_stream, queues, synchronize


class _Address:
    """All that a graph remembers of a tensor."""

    def __init__(self, tensor):
        self._storage = weakref.ref(tensor.untyped_storage())
        self._dtype = tensor.dtype
        self._layout = tensor.storage_offset(), tensor.shape, tensor.stride()

    def tensor(self):
        require(self._storage() is not None, "a graph's input was freed")
        return torch.empty(0, dtype=self._dtype).set_(self._storage(), *self._layout)


class CUDAGraph:
    def __init__(self):
        self._tape = []
        self.pooled = []  # what was allocated during the capture
        self.workspaces = []
        self.spoilt = False

    def capture_begin(self, pool=None, capture_error_mode="global"):
        stream = current_stream()
        require(stream != default_stream(), "a capture on the default stream")
        require(not any(queue.capture for queue in queues), "two captures at once in a process")
        require(capture_error_mode != "global", "a capture that forbids other threads to allocate")
        self._queue = stream.queue
        self._queue.capture = self
        here.capturing = self._queue
        # pytorch issue 193402: the end of any graph frees the cuBLAS workspace of the stream that it was captured on.
        weakref.finalize(self, _free_workspace, self._queue).atexit = False

    def capture_end(self):
        self._queue.capture = here.capturing = None
        if self.spoilt:
            raise CardError("CUDA error: operation failed due to a previous error during capture")

    def pool(self):
        return 0, id(self)

    def record(self, work, arguments):
        self._tape.append((work, tree_map_only(torch.Tensor, _Address, arguments)))

    def replay(self):
        require(all(workspace.alive for workspace in self.workspaces), "a graph's cuBLAS workspace was freed")
        with LOCK, DisableTorchFunction():
            records.launches["replay"] += 1
            for work, arguments in self._tape:
                work(current_stream(self._queue.card).queue, *tree_map_only(_Address, _Address.tensor, arguments))


def capture_on(card):
    """The graph that takes this thread's work for the card, if there is one."""
    queue, capturing = current_stream(card).queue, getattr(here, "capturing", None)
    require(capturing in (None, queue), f"work for cuda:{card} escaped a capture")
    require(capturing or not queue.capture, "work fell into another thread's capture")
    return queue.capture


def use_workspace(queue):
    queue.workspace = queue.workspace or SimpleNamespace(alive=True)
    queue.capture.workspaces.append(queue.workspace)


def _free_workspace(queue):
    if queue.workspace:
        queue.workspace.alive = False
        queue.workspace = None


class graph:
    """`torch.cuda.graph`: it waits for the whole card, and by default uses one stream for the whole process."""

    default_capture_stream = None

    def __init__(self, cuda_graph, pool=None, stream=None, capture_error_mode="global"):
        graph.default_capture_stream = graph.default_capture_stream or Stream()
        self._graph, self._options = cuda_graph, (pool, capture_error_mode)
        self._context = on_stream(stream or graph.default_capture_stream)

    def __enter__(self):
        synchronize()
        self._context.__enter__()
        self._graph.capture_begin(*self._options)

    def __exit__(self, *error):
        self._graph.capture_end()
        self._context.__exit__(*error)
