"""What plugs into vLLM's private interfaces, for versions 0.26 (model runner V1) and 0.36 (V2).

To vLLM the model is a text-only pooling model, so requests take its fastest path. The KV connector tells each worker
which requests a step holds, and the model's forward pass then swaps in visual tokens and positions.
"""

import copy
import pickle
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from vllm import ModelRegistry
from vllm.compilation.decorators import support_torch_compile
from vllm.distributed import get_tensor_model_parallel_rank, get_tensor_model_parallel_world_size
from vllm.distributed.kv_transfer import get_kv_transfer_group, has_kv_transfer_group
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1, KVConnectorMetadata
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.pooler import Pooler
from vllm.model_executor.model_loader import register_model_loader
from vllm.model_executor.model_loader.base_loader import BaseModelLoader
from vllm.model_executor.models.interfaces import SupportsLoRA
from vllm.model_executor.models.qwen3 import Qwen3ForCausalLM, Qwen3Model

from ...base.devices import Placement
from ...models.checkpoint import Checkpoint
from ...models.hub import Files
from ...models.profile import describe
from .arguments import require_visual_rope
from .feeder import PLAIN_CACHES, Admitted, Feeder
from .messages import Ready, Start
from .plugin import ARCHITECTURE

# mypy: disable-error-code="misc"


class WorkerCalls:
    """Mixed into each worker's class."""

    def open_store(self: Any, start: Start) -> Ready:
        ready: Ready = self.get_model().open_store(start)
        return ready

    def hold_parcel(self: Any, parcel: bytes) -> set[str]:
        return set(self.get_model().pooler.feeder.hold(pickle.loads(parcel)))


@dataclass
class _Step(KVConnectorMetadata):
    admitted: list[Admitted]
    block: int


class StoreConnector(KVConnectorBase_V1):
    """Claims the stored tokens of each request, and describes each step to the workers."""

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        self._block = vllm_config.cache_config.block_size
        self._loaded: dict[str, int] = {}

    def get_num_new_matched_tokens(self, request: Any, num_computed_tokens: int) -> tuple[int, bool]:
        return max(request.pooling_params.extra_kwargs["stored"] - num_computed_tokens, 0), False

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        self._loaded[request.request_id] = num_external_tokens

    def build_connector_meta(self, scheduler_output: Any) -> _Step:
        admitted = []
        for new in scheduler_output.scheduled_new_reqs:
            notes = new.pooling_params.extra_kwargs
            first = new.num_computed_tokens
            whole = first + scheduler_output.num_scheduled_tokens[new.req_id] == len(new.prompt_token_ids)
            if not whole or first < notes["stored"]:
                raise RuntimeError("vLLM split a request between steps, or did not leave its prefix to the connector")
            admitted.append(Admitted(notes["ticket"], new.block_ids[0], first - self._loaded.pop(new.req_id)))
        return _Step(admitted, self._block)

    def start_load_kv(self, forward_context: Any, **_: Any) -> None:
        """The model asks for its step instead: V2 calls this after the forward pass when nothing is to be loaded."""

    def wait_for_layer_load(self, layer_name: str) -> None: ...

    def save_kv_layer(self, *_: Any, **__: Any) -> None: ...

    def wait_for_save(self) -> None: ...


def _current_step() -> _Step | None:
    """None while vLLM profiles, warms up or captures graphs."""
    if not has_kv_transfer_group() or not get_kv_transfer_group().has_connector_metadata():
        return None
    step: _Step = get_kv_transfer_group()._get_connector_metadata()
    return step


@support_torch_compile(dynamic_arg_dims={"positions": -1, "embeddings": 0, "deepstack": 0})
class _Layers(Qwen3Model):
    def forward(self, positions: Tensor, embeddings: Tensor, deepstack: Tensor) -> tuple[Tensor, Tensor]:
        """The residual stream and the last delta, which the readout kernel adds and normalises."""
        x = None
        delta = embeddings
        for index, layer in enumerate(self.layers):
            delta, x = layer(positions, delta, x)
            if index < deepstack.shape[1]:
                delta = delta + deepstack[:, index]
        assert x is not None
        return x, delta


class _Readout(Pooler):
    feeder: Feeder
    x: Tensor  # a model may return only one tensor, so it leaves the residual stream here

    def __init__(self, eps: float) -> None:
        super().__init__()
        self._eps = eps

    def get_supported_tasks(self) -> set[str]:
        return {"classify"}

    def forward(self, hidden_states: Tensor, pooling_metadata: Any) -> Tensor:
        notes = [params.extra_kwargs for params in pooling_metadata.pooling_params]
        if not any(notes):  # vLLM's own dummy requests
            return hidden_states.new_zeros(len(notes), 1, dtype=torch.float32)
        ends = pooling_metadata.get_pooling_cursor().num_scheduled_tokens_cpu.numpy().cumsum()
        states = self.x.contiguous(), hidden_states.contiguous()
        return self.feeder.read_out([note["ticket"] for note in notes], ends, *states, self._eps)[:, None]


class StoreReranker(nn.Module, SupportsLoRA):
    """A decoder in Qwen3's layers, as many as its configuration gives. Qwen2's and Llama's lack two norms."""

    is_pooling_model = True
    packed_modules_mapping = Qwen3ForCausalLM.packed_modules_mapping

    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        super().__init__()
        # Only the layers learn of M-RoPE. If the model runner did, it would work out positions for every request.
        self.config = config = copy.deepcopy(vllm_config.model_config.hf_config)
        config.rope_parameters |= config.visual_rope
        self.model = _Layers(vllm_config=vllm_config.with_hf_config(config), prefix="model")
        if not config.has_qk_norms:
            for layer in self.model.layers:
                layer.self_attn.q_norm = layer.self_attn.k_norm = nn.Identity()
        require_visual_rope(self.model.layers[0].self_attn.rotary_emb, config.visual_rope)
        self.pooler = _Readout(config.rms_norm_eps)
        # CUDA graphs replay fixed addresses. The spare column keeps every slice of the positions strided alike.
        most = vllm_config.scheduler_config.max_num_batched_tokens
        self._positions = torch.zeros(3, most + 1, dtype=torch.int64)
        self._embeddings = torch.zeros(most, config.hidden_size)
        self._deepstack = torch.zeros(most, config.deepstack_levels, config.hidden_size)

    def open_store(self, start: Start) -> Ready:
        attention = self._attention()[0]
        placement = Placement(self._embeddings.device, self._embeddings.dtype)
        is_plain = attention.attn_backend.get_name() in PLAIN_CACHES and attention.kv_cache.dtype == placement.dtype
        rank = get_tensor_model_parallel_rank()
        first_head = rank * self.config.num_key_value_heads // get_tensor_model_parallel_world_size()
        feeder = Feeder(start if is_plain else start._replace(keeps_prefixes=False), placement, first_head)
        self.pooler.feeder = feeder
        return Ready(is_plain, feeder.shelf.room)

    def embed_input_ids(self, input_ids: Tensor) -> Tensor:
        embeddings: Tensor = self.model.embed_input_ids(input_ids)
        return embeddings

    def forward(self, input_ids: Tensor, positions: Tensor, **_: Any) -> Tensor:
        padded = len(input_ids)
        buffers = self._positions[:, :padded], self._embeddings[:padded], self._deepstack[:padded]
        for buffer in buffers:
            buffer.zero_()
        if step := _current_step():
            self._fill(step, *buffers)
        all_axes, *states = buffers
        self.pooler.x, delta = self.model(all_axes if self.config.visual_rope else all_axes[0], *states)
        if step:
            self.pooler.feeder.keep(step.admitted, step.block, self._caches())
        return torch.as_tensor(delta)

    def _fill(self, step: _Step, positions: Tensor, embeddings: Tensor, deepstack: Tensor) -> None:
        feeder = self.pooler.feeder
        feeder.load(step.admitted, step.block, self._caches())
        inputs = feeder.inputs(step.admitted, step.block)
        # Each model runner orders requests in its own way. A token's slot finds its row, with no wait for the GPU.
        slot_mapping = get_forward_context().slot_mapping[self._attention()[0].layer_name]
        slots, order = slot_mapping[: len(inputs.ids)].long().sort()
        rows = order[torch.searchsorted(slots, inputs.slots)]
        positions.index_copy_(1, rows, inputs.positions)
        states = self.embed_input_ids(inputs.ids) if inputs.states is None else inputs.states.to(embeddings.dtype)
        embeddings.index_copy_(0, rows, states)
        if inputs.features is not None:
            visual = rows[inputs.visual]
            embeddings.index_copy_(0, visual, inputs.features[0])
            deepstack.index_copy_(0, visual, inputs.features[1:].transpose(0, 1))

    def _attention(self) -> list[Any]:
        return [layer.self_attn.attn for layer in self.model.layers]

    def _caches(self) -> list[Tensor]:
        return [attention.kv_cache for attention in self._attention()]


class _Loader(BaseModelLoader):
    """Reads the decoder as the native backend does, with the adapter merged in."""

    def download_model(self, model_config: Any) -> None: ...

    def load_weights(self, model: StoreReranker, model_config: Any) -> None:
        given = self.load_config.model_loader_extra_config
        adapter = Files(given["adapter"]) if given["adapter"] else None
        files = Files(given["model"])
        checkpoint = Checkpoint(files, adapter, describe(files, adapter), model._embeddings.device)
        loaded = model.model.load_weights((name, checkpoint[source]) for name, source in given["tensors"].items())
        if missing := dict(model.model.named_parameters()).keys() - loaded:
            raise RuntimeError(f"no weights were loaded for {sorted(missing)[0]}")


# With the class itself, vLLM need not start another process to inspect it.
ModelRegistry.register_model(ARCHITECTURE, StoreReranker)
register_model_loader(ARCHITECTURE.lower())(_Loader)
