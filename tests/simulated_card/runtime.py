"""`torch.cuda`, as far as the product and transformers use it."""

from types import SimpleNamespace

import torch
import torch._dynamo  # it inspects the real torch.cuda as it loads

from . import graphs, memory, streams
from .streams import card_of

MEMORY_BYTES = 4 << 30
# Few, so that a persistent kernel's programs each take several tiles.
PROCESSORS = 3

card = SimpleNamespace(name=None, capability=None)


def properties(device=None):
    major, minor = card.capability
    return SimpleNamespace(
        name=card.name, major=major, minor=minor, multi_processor_count=PROCESSORS, total_memory=MEMORY_BYTES
    )


def reset_peak(device=None):
    memory.peak[card_of(device)] = memory.allocated[card_of(device)]


def install(name, capability):
    card.name, card.capability = f"simulated {name.upper()}", capability
    vars(torch.cuda).update(
        is_available=lambda: True,
        is_bf16_supported=lambda including_emulation=True: True,
        device_count=lambda: streams.CARDS,
        current_device=lambda: streams.here.card,
        set_device=streams.set_device,
        device=streams.on_device,
        get_device_name=lambda device=None: card.name,
        get_device_capability=lambda device=None: card.capability,
        get_device_properties=properties,
        Stream=streams.Stream,
        Event=streams.Event,
        stream=streams.on_stream,
        current_stream=streams.current_stream,
        default_stream=streams.default_stream,
        synchronize=streams.synchronize,
        CUDAGraph=graphs.CUDAGraph,
        graph=graphs.graph,
        is_current_stream_capturing=lambda: streams.current_stream().queue.capture is not None,
        mem_get_info=lambda device=None: (MEMORY_BYTES - memory.allocated[card_of(device)], MEMORY_BYTES),
        memory_allocated=lambda device=None: memory.allocated[card_of(device)],
        max_memory_allocated=lambda device=None: memory.peak[card_of(device)],
        reset_peak_memory_stats=reset_peak,
        empty_cache=lambda: None,
        host_memory_stats=lambda: {"allocated_bytes.current": memory.pinned.bytes},
    )
    torch._C._host_emptyCache = memory.pinned.empty
    torch.Tensor.record_stream = lambda tensor, stream: memory.block_of(tensor).recorded.add(stream.queue)
