"""torch's operations on the card's tensors, caught by a function mode on every thread."""

import threading
from functools import partial

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._device import DeviceContext, _device_constructors

from . import records
from .graphs import capture_on, use_workspace
from .memory import block_of, card_holding, host_touches, place, queue_work
from .records import LOCK, require
from .runtime import card as model
from .streams import card_of, current_stream, host_waits_for

# These look at no element. The last three are how a module's parameters change device.
_METADATA = {"__len__", "data_ptr", "stride", "size", "dim", "numel", "element_size", "untyped_storage", "__hash__"}
_METADATA |= {"storage_offset", "is_contiguous", "is_floating_point", "is_complex", "requires_grad_"}
_METADATA |= {"__set__", "_has_compatible_shallow_copy_type", "_parse_to"}
# Their results, or their results' shapes, reach the host.
_WAITING = {"tolist", "item", "__bool__", "__int__", "__float__", "__index__", "__repr__", "__format__", "equal"}
_WAITING |= {"allclose", "nonzero", "masked_select", "unique", "tensor", "as_tensor"}
_IN_PLACE = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__ior__", "__iand__"}
_CUBLAS = {"linear", "mm", "matmul", "addmm", "bmm", "_scaled_mm", "_int_mm"}


class Card(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), dict(options or {})
        if name == "__get__":
            return _attribute(function, *arguments)
        if name in _METADATA:
            return function(*arguments, **options)
        with LOCK:
            if name in _TRANSFERS:
                return _TRANSFERS[name](*arguments, **options)
            return _operation(name, function, arguments, options)


def _attribute(getter, tensor):
    name = getattr(getter.__self__, "__name__", "")
    if name in ("device", "is_cuda", "is_cpu") and (card := card_holding(tensor)) is not None:
        return {"device": torch.device("cuda", card), "is_cuda": True, "is_cpu": False}[name]
    return getter(tensor)


def _target(device):
    """The card, or None for the host."""
    return card_of(device) if isinstance(device, int) or torch.device(device).type == "cuda" else None


def _to(tensor, *arguments, copy=False, **options):
    device, dtype, non_blocking, layout = torch._C._nn._parse_to(*arguments, **options)
    if arguments and isinstance(arguments[0], Tensor):
        device = _attribute(Tensor.device.__get__, arguments[0])
    converting = {"dtype": dtype or tensor.dtype, "memory_format": layout or torch.preserve_format}
    if tensor.is_meta or (device and device.type == "meta"):
        return tensor.to(device, **converting)
    source = card_holding(tensor)
    target = source if device is None else _target(device)
    if target == source:
        return _operation("to", Tensor.to, (tensor,), converting | {"copy": copy})
    out = torch.empty_like(tensor, **converting)
    if target is not None or non_blocking:  # torch pins the result of a download that does not block
        place(out, target)
    return _copy(out, tensor, non_blocking)


def _copy(out, tensor, non_blocking=False):
    source, target = card_holding(tensor) if isinstance(tensor, Tensor) else card_holding(out), card_holding(out)
    if source == target:
        return _operation("copy_", Tensor.copy_, (out, tensor), {})
    card = target if source is None else source
    require(not capture_on(card), "a transfer during a capture")
    stream, blocks = current_stream(card), [block_of(tensor), block_of(out)]
    queue_work(stream.queue, list(filter(None, blocks[:1])), list(filter(None, blocks[1:])))
    records.copies.append(("up" if source is None else "down", stream, out.nbytes))
    if not (non_blocking and all(blocks)):  # pageable memory makes the host wait
        host_waits_for(stream.queue)
    return out.copy_(tensor)


def _pin(tensor):
    require(card_holding(tensor) is None, "only host memory can be pinned")
    return tensor if block_of(tensor) else place(tensor.clone(), None)


_TRANSFERS = {
    "to": _to,
    "cpu": partial(_to, device="cpu"),
    "cuda": lambda tensor, device=None, **options: _to(tensor, torch.device("cuda", card_of(device)), **options),
    "copy_": _copy,
    "pin_memory": _pin,
    "is_pinned": lambda tensor: block_of(tensor) is not None and card_holding(tensor) is None,
}


def _operation(name, function, arguments, options):
    inputs = _tensors_in([arguments, options])
    written = _written(name, arguments, options)
    # torch takes scalars and indices from the host. Indices are copied over, and the host waits for that.
    cards = {card_holding(tensor) for tensor in inputs if tensor.ndim or card_holding(tensor) is not None}
    indexes = name in ("__getitem__", "__setitem__") and card_holding(arguments[0]) is not None
    waits = name in _WAITING or (indexes and (None in cards or _has_mask(arguments[1])))
    cards -= {None} if indexes else set()
    require(len(cards) < 2, f"{name} of tensors on different devices")
    card = _placed(function, options, next(iter(cards), None))
    if card is None:
        return _on_host(function, arguments, options, inputs, written)
    require(name not in ("numpy", "__array__"), "NumPy cannot read a card's tensor")
    function = _scaled_mm if name == "_scaled_mm" else function
    graph, queue = capture_on(card), current_stream(card).queue
    # During a capture nothing runs, so what would be written keeps its values.
    # An index that the capture has yet to compute holds poison, and only the result's shape is needed.
    given = (*arguments[:2], arguments[2] * 0) if graph and name == "index_select" else arguments
    out = arguments[0] if graph and written else function(*given, **options)
    fresh = [place(tensor, card) for tensor in _tensors_in(out) if not block_of(tensor)]
    if graph:
        graph.pooled += fresh
    if "empty" in name or graph:
        _poison(fresh)
    if "empty" not in name and (fresh or written or waits):
        if graph:
            graph.record(partial(_replay, function), (arguments, options, written, fresh))
            if name in _CUBLAS:
                use_workspace(queue)
        else:
            records.launches[name] += 1
            queue_work(queue, _blocks(inputs), _blocks(written + fresh))
    if waits:
        host_waits_for(queue)
    return out


def _placed(function, options, card):
    """Where the result goes. The operation itself is told the host."""
    if options.get("device") is None and function in _device_constructors():
        contexts = [mode for mode in _get_current_function_mode_stack() if isinstance(mode, DeviceContext)]
        options |= {"device": contexts[-1].device} if contexts else {}
    if options.get("device") is None:
        return card
    if (card := _target(options["device"])) is not None:
        options["device"] = "cpu"
    return card


def _on_host(function, arguments, options, inputs, written):
    for tensor in inputs:
        if block := block_of(tensor):
            host_touches(block, any(tensor is other for other in written))
    pin = options.pop("pin_memory", False)
    out = function(*arguments, **options)
    return place(out, None) if pin else out


def _replay(function, queue, arguments, options, written, fresh):
    queue_work(queue, _blocks(_tensors_in([arguments, options])), _blocks(written + fresh))
    for captured, new in zip(fresh, _tensors_in(function(*arguments, **options)), strict=False):
        captured.copy_(new)


def _written(name, arguments, options):
    in_place = name in _IN_PLACE or (name.endswith("_") and not name.endswith("__")) or options.get("inplace")
    return _tensors_in([arguments[:1] or options.get("tensor") if in_place else (), options.get("out")])


def _tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    value = list(value.values()) if isinstance(value, dict) else value
    return [tensor for item in value for tensor in _tensors_in(item)] if isinstance(value, list | tuple) else []


def _blocks(tensors):
    return [block for block in map(block_of, tensors) if block]


def _has_mask(index):
    return any(tensor.dtype == torch.bool for tensor in _tensors_in(index))


def _poison(tensors):
    """NaN in every float, and -1 in every integer."""
    for tensor in tensors:
        tensor.untyped_storage().fill_(255)


def _scaled_mm(left, right, left_scales, right_scales, bias=None, out_dtype=None, use_fast_accum=False):
    require(model.capability >= (8, 9), "_scaled_mm needs FP8")
    require(left.stride(1) == 1 == right.stride(0), "_scaled_mm needs rows on the left and columns on the right")
    require(left.shape[1] % 16 == 0 == right.shape[1] % 16, "_scaled_mm needs sizes that 16 divides")
    require(left_scales.shape == (len(left), 1), "_scaled_mm needs a scale for each row")
    require(right_scales.shape == (1, right.shape[1]), "_scaled_mm needs a scale for each column")
    require(out_dtype == torch.bfloat16, "_scaled_mm gives only bfloat16 under row scales")
    product = (left.float() @ right.float()) * left_scales * right_scales
    return (product if bias is None else product + bias).to(out_dtype)


def install():
    bootstrap = threading.Thread._bootstrap_inner

    def bootstrap_with_card(thread):
        with Card():
            bootstrap(thread)

    threading.Thread._bootstrap_inner = bootstrap_with_card
    Card().__enter__()
