"""Follows a function as it runs. An operator with no translation is refused before it has any effect."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from ckgen.errors import InputError
from ckgen.torch.translator.axes import Axis
from ckgen.torch.translator.forms import DECOMPOSED, OPTIONS
from ckgen.torch.translator.graphs import RULES, Graph, Seen, Source, Value

_EXITS = ("item", "tolist", "numpy", "data_ptr", "__array__", "__dlpack__", "__bool__", "register_hook")


class Untranslatable(InputError):
    """Its arguments are the operation and the reason."""

    def __str__(self) -> str:
        return "ckgen cannot translate {}: {}".format(*self.args)


class Naming(TorchFunctionMode):
    """Puts the name that the user wrote in a refusal, and sees what never reaches an operator."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = getattr(function, "__name__", function)
        if name in _EXITS:
            raise Untranslatable(name, "it hands a tensor's values to Python")
        try:
            return function(*args, **kwargs or {})
        except Untranslatable as error:
            operator, why = error.args
            if "empty" in str(operator):  # The function only makes room for what follows.
                raise Untranslatable(name, "it is no function of its arguments that a formula has") from None
            raise Untranslatable(f"{name} ({operator})", why) from None


class Trace(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """PyTorch would import its compiler for that, which takes seconds."""
        return False

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        super().__init__()
        self.graph = Graph()
        self.shapes: list[tuple[OpOverload, list[Axis]]] = []  # of each result, with its operator
        self.is_wide = False
        self._values = WeakIdKeyDictionary()
        self._given: set[int] = set()  # the inputs' storages
        for place, tensor in enumerate(tensors):
            self._add_input(tensor, itemgetter(place))

    def value_of(self, tensor: Tensor) -> Value:
        if tensor not in self._values:  # It is no argument, so the translation holds on to it.
            self._add_input(tensor, lambda _: tensor)
        if self._values[tensor] is None:
            raise InputError("it reads a tensor that was changed through a view")
        return self._values[tensor]

    def _add_input(self, tensor: Tensor, source: Source) -> None:
        self._values[tensor] = self.graph.input(tensor, source)
        self._given.add(_storage(tensor))

    def __torch_dispatch__(
        self,
        op: OpOverload,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        try:
            return self._follow(op, args, kwargs or {})
        except InputError as error:
            raise Untranslatable(op, error.args[-1]) from None

    def _follow(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not torch.is_grad_enabled():
            raise InputError("it runs under no_grad or in an autograd.Function, which changes its gradient")
        schema = op._schema.arguments
        arguments = {each.name: each.default_value for each in schema} | kwargs
        arguments |= zip((each.name for each in schema), args, strict=False)
        options = [option for key in OPTIONS if (option := arguments.pop(key, None)) is not None]
        words = (str(option).removesuffix(".0") for option in options)
        name = " ".join((op.overloadpacket.__name__.removesuffix("_"), *words))
        if name not in RULES or op.namespace not in ("aten", "prims") or op._can_decompose():
            return self._decomposed(op, args, kwargs)
        operands = {key: self.value_of(each) for key, each in arguments.items() if isinstance(each, Tensor)}
        if op._schema.is_mutable:
            self._overwrite(arguments.get("out", args[0]))
        result = op(*args, **kwargs)
        seen = Seen(op, name, arguments, operands, tree_leaves(result))
        for tensor, value in zip(seen.results, RULES[name](self.graph, seen), strict=True):
            self._values[tensor] = value
            self.shapes.append((op, value.axes))
            self.is_wide |= tensor.dtype == torch.float64
        return result

    def _decomposed(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """PyTorch writes many operators in terms of others."""
        from torch._decomp import decomposition_table

        is_simple = torch.Tag.pointwise in op.tags or op.overloadpacket.__name__ in DECOMPOSED
        decomposition = decomposition_table.get(op, op.decompose) if is_simple else op.decompose
        with self:
            result = _OWN_DECOMPOSITIONS.get(op, decomposition)(*args, **kwargs)
        if result is NotImplemented:
            raise InputError("it is no pointwise step, cast, view or reduction that a formula has")
        return result

    def _overwrite(self, target: Tensor) -> None:
        if _storage(target) in self._given:
            raise InputError("it writes to a tensor that the function did not make")
        for tensor in list(self._values):
            if _storage(tensor) == _storage(target):
                self._values[tensor] = None


def _group_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, *settings: Any) -> tuple[Tensor, ...]:
    """PyTorch's own decomposition reads memory by strides."""
    images, channels, _, groups, eps = settings
    rows = x.reshape(images, groups, -1)
    y, mean, inv_std = torch.native_layer_norm(rows, rows.shape[2:], None, None, eps)
    shape = (channels, *[1] * (x.dim() - 2))
    y = y.reshape(x.shape)
    y = y if weight is None else y * weight.view(shape)
    y = y if bias is None else y + bias.view(shape)
    return y.to(x.dtype), mean.squeeze(2), inv_std.squeeze(2)


def _log_sigmoid(x: Tensor) -> tuple[Tensor, Tensor]:
    """PyTorch's own decomposition has `min` and `abs`, whose derivatives both vanish at 0."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    power = torch.where(wide < 0, wide, -wide).exp()
    return (torch.where(wide < 0, wide, 0) - power.log1p()).to(x.dtype), power.to(x.dtype)


_OWN_DECOMPOSITIONS: dict[OpOverload, Callable[..., Any]] = {
    torch.ops.aten.native_group_norm.default: _group_norm,
    torch.ops.aten.log_sigmoid_forward.default: _log_sigmoid,
}


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata
