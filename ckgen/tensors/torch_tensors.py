"""PyTorch's tensors, on the CPU, CUDA and ROCm. Imported only once a user has passed one.

They are read directly, since one `__dlpack__` costs more than reading all the tensors of a call.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import is_grad_enabled, is_inference_mode_enabled
from torch.autograd import forward_ad
from torch.autograd.graph import increment_version

from ckgen.errors import InputError
from ckgen.tensors.dtypes import LONG_NAMES, dtype_name, numpy_dtype
from ckgen.tensors.library import (
    CUDA,
    HOST,
    NOT_PLAIN,
    ROCM,
    Allocator,
    Allocators,
    Library,
    Matcher,
    OpenMatcher,
    Pattern,
    Place,
    TensorFacts,
    spec_at,
)
from ckgen.tensors.specs import TensorSpec
from ckgen.tensors.torch_private import (
    FakeTensor,
    TensorGuards,
    any_requires_grad,
    count_dispatch_modes,
    current_device,
    current_raw_stream,
    direct_allocator,
    is_jit_tracing,
    is_wrapped_by_transform,
    may_have_duals,
)

_PLAIN = torch.Tensor.__torch_dispatch__


class TorchTensors(Library):
    has_autograd = True

    def written(self, tensor: torch.Tensor) -> None:  # type: ignore[override]
        if tensor.is_inference() and not is_inference_mode_enabled():
            raise InputError(
                "an inference tensor cannot be written outside inference mode; pass its .clone()"
            )
        increment_version(tensor)

    def needs_gradient(self, values: tuple[object, ...]) -> bool:
        return is_grad_enabled() and any_requires_grad(*values)

    def read(self, tensor: torch.Tensor) -> tuple[Hashable, int]:
        if (type(tensor) is not torch.Tensor and is_stand_in(tensor)) or is_jit_tracing():
            raise InputError("its address or its shape only stands for one")
        pointer = tensor.data_ptr()
        return (
            "torch",
            tensor.shape,
            tensor.stride(),
            tensor.dtype,
            tensor.device,
            (tensor.requires_grad and is_grad_enabled())
            or count_dispatch_modes() > 0
            or (may_have_duals() and _is_dual(tensor)),
            tensor.is_neg(),
            pointer & 15 if pointer else None,
        ), pointer

    def matcher(self, tensors: tuple[torch.Tensor, ...], patterns: Sequence[Pattern] = ()) -> Matcher | None:
        """TensorGuards, made for torch.compile, compares all but the addresses in one call into C++.

        It leaves unchecked the lengths and strides that `patterns` leave open.
        """
        count = len(tensors)
        present = [tensor for tensor in tensors if tensor is not None]
        gaps = [index for index, tensor in enumerate(tensors) if tensor is None]
        plain = all(type(tensor) in (torch.Tensor, torch.nn.Parameter) for tensor in present)
        if not plain or any(tensor.data_ptr() % 16 for tensor in present):
            return None
        sizes = {place: list(t.shape) for place, t in enumerate(tensors) if t is not None}
        strides = {place: list(tensors[place].stride()) for place in sizes}
        for pattern in patterns:
            sizes[pattern.place][pattern.axis] = None
            if pattern.grows:
                strides[pattern.place] = [None] * len(strides[pattern.place])
        same = _guard(present, list(sizes.values()), list(strides.values()))
        needs_gradient = any(tensor.requires_grad for tensor in present)
        last_gap_first = gaps[::-1]

        def match(tensors: Sequence[torch.Tensor]) -> list[int] | None:
            if (
                len(tensors) != count
                or (needs_gradient and is_grad_enabled())
                or may_have_duals()
                or count_dispatch_modes()
            ):
                return None
            if gaps:
                tensors = [*tensors]
                for index in last_gap_first:
                    if tensors.pop(index) is not None:
                        return None
            if not same(*tensors):
                return None
            pointers = []
            for tensor in tensors:  # quicker than `map` for so few
                pointer = tensor.data_ptr()
                if not pointer or pointer & 15:
                    return None
                pointers.append(pointer)
            for index in gaps:
                pointers.insert(index, 0)
            return pointers

        return match

    def open_matcher(
        self, tensors: tuple[torch.Tensor, ...], patterns: Sequence[Pattern]
    ) -> OpenMatcher | None:
        match = self.matcher(tensors, patterns)
        if match is None:
            return None
        (first, first_axis), *others = [(pattern.place, pattern.axis) for pattern in patterns]
        growing = [pattern for pattern in patterns if pattern.grows]

        def match_with_count(tensors: tuple[torch.Tensor, ...]) -> tuple[int, list[int]] | None:
            pointers = match(tensors)
            if not pointers:
                return None
            count = tensors[first].shape[first_axis]
            for place, axis in others:
                if tensors[place].shape[axis] != count:
                    return None
            for pattern in growing:
                if tensors[pattern.place].stride() != pattern.strides(count):
                    return None
            return count, pointers

        return match_with_count

    def is_watched(self, tensor: torch.Tensor) -> bool:
        return (tensor.requires_grad and is_grad_enabled()) or is_recorded() or is_stand_in(tensor)

    def describe(self, tensor: torch.Tensor) -> TensorFacts:
        spec = self.spec(tensor)
        if tensor.device.type not in ("cpu", "cuda"):
            raise InputError(f'it is on the device "{tensor.device.type}"; ckgen runs on CPU, CUDA and ROCm')
        if tensor.requires_grad and is_grad_enabled():
            raise InputError(
                "it needs a gradient, which a plan would lose; "
                "call the function or its form in ckgen.torch, or use torch.no_grad()"
            )
        if _is_dual(tensor):
            raise InputError(
                "it is a forward-mode dual tensor, whose tangent this call would lose; pass its .detach()"
            )
        if tensor.is_neg():
            raise InputError("its negation is still pending; pass its .resolve_neg()")
        if spec.size and not _address(tensor):
            raise InputError(f"this {type(tensor).__name__} has no memory of its own, which a plan needs")
        return TensorFacts(spec, place_of(tensor), True, self)

    def spec(self, tensor: torch.Tensor) -> TensorSpec:
        check_strided(tensor)
        pointer = _address(tensor) or tensor.storage_offset() * tensor.element_size()
        return spec_at(pointer, tensor.shape, tensor.dtype, tensor.stride())

    def memory(self, tensor: torch.Tensor) -> tuple[Place, int, int]:
        if not tensor.is_contiguous() or not (tensor.is_cuda or tensor.is_cpu):
            raise InputError(NOT_PLAIN)
        return place_of(tensor), tensor.data_ptr(), tensor.nbytes

    def allocators(self, dtype: str, place: Place) -> Allocators:
        kind = getattr(torch, LONG_NAMES[dtype])
        device = torch.device("cpu") if place == HOST else torch.device("cuda", place[1])
        direct = direct_allocator(device)
        always_direct = direct is not None and (place == HOST or torch.cuda.device_count() == 1)

        def allocator(shape: tuple[int, ...], strides: tuple[int, ...]) -> Allocator:
            def allocate() -> tuple[torch.Tensor, int]:
                if always_direct or (direct is not None and current_device() == place[1]):
                    tensor = direct(shape, strides, kind)
                else:
                    tensor = torch.empty_strided(shape, strides, dtype=kind, device=device)
                return tensor, tensor.data_ptr()

            return allocate

        return allocator

    def to_numpy(self, tensor: torch.Tensor) -> np.ndarray:
        if tensor.is_cuda:
            torch.cuda.synchronize(tensor.device)
        host = tensor.detach().resolve_neg().to("cpu", copy=True)
        if host.is_floating_point() and host.itemsize <= 2:  # PyTorch does not know ml_dtypes' types
            bits = host.view(torch.int16 if host.itemsize == 2 else torch.int8)
            return bits.numpy().view(numpy_dtype(dtype_name(host.dtype)))
        return host.numpy()

    def current_stream(self, place: Place) -> Callable[[], int]:
        if place == HOST:
            return super().current_stream(place)
        return partial(current_raw_stream, place[1])

    def on_stream(self, handle: int, place: Place) -> AbstractContextManager[object]:
        if place == HOST or handle == current_raw_stream(place[1]):
            return nullcontext()
        if handle in (0, 1):  # the null stream's two handles; ExternalStream(0) would be a new stream
            return torch.cuda.stream(torch.cuda.default_stream(place[1]))
        return torch.cuda.stream(torch.cuda.ExternalStream(handle, device=place[1]))


def _guard(tensors: list[torch.Tensor], sizes: list[Any], strides: list[Any]) -> Callable[..., bool]:
    """TensorGuards refuses to be shown one tensor twice, so a call that does that gets a guard for each."""
    if len(set(map(id, tensors))) == len(tensors):
        return TensorGuards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides).check
    guards = [_guard([tensor], sizes[i : i + 1], strides[i : i + 1]) for i, tensor in enumerate(tensors)]

    def same(*others: torch.Tensor) -> bool:
        for guard, other in zip(guards, others):  # noqa: B905, SIM110, since this form is the quickest
            if not guard(other):
                return False
        return True

    return same


def check_strided(tensor: torch.Tensor) -> None:
    if tensor.is_nested or tensor.layout != torch.strided:
        layout = "nested" if tensor.is_nested else tensor.layout
        raise InputError(f"its layout is {layout}; only plain strided tensors are supported")


def is_recorded() -> bool:
    """Whether a tracer or a dispatch mode sees every operator that runs."""
    return count_dispatch_modes() > 0 or is_jit_tracing()


def is_stand_in(tensor: torch.Tensor) -> bool:
    """Whether its operators do more than work on its memory: it is meta, fake, sharded or batched."""
    return type(tensor).__torch_dispatch__ is not _PLAIN or tensor.is_meta or is_wrapped_by_transform(tensor)


def _is_dual(tensor: torch.Tensor) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None


def place_of(tensor: torch.Tensor) -> Place:
    return (ROCM if torch.version.hip else CUDA, tensor.device.index) if tensor.is_cuda else HOST


def _address(tensor: torch.Tensor) -> int:
    """Zero for a tensor that only stands for one: meta, fake, or wrapped by a transform."""
    if isinstance(tensor, FakeTensor):
        return 0
    try:
        return tensor.data_ptr()
    except RuntimeError:
        return 0
