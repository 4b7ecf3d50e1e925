"""A tile: a kernel's parameters, for any operator that the kernel can run."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ckgen.errors import InputError
from ckgen.kernels.instances import (
    Instance,
    Value,
    complete_parameters,
    definitions_of,
    instance_of,
    parameter_called,
)
from ckgen.kernels.kernel import Kernel, Signature
from ckgen.language.expressions import names_in
from ckgen.language.integers.rules import evaluate
from ckgen.operators.operator import Operator
from ckgen.operators.options import Part
from ckgen.tensors.dtypes import BYTES

# What a tile may know of an operator. Its name is not among them.
CLASS_TERMS: dict[str, Callable[[Signature], int]] = {
    "bytes": lambda signature: BYTES[signature.dtypes[signature.operator.lead.role]],
    "group": lambda signature: signature.operator.group,
    "held_bytes": lambda signature: signature.held_bytes,
    "state_bytes": lambda signature: signature.state_bytes,
    "weights": lambda signature: len(signature.weights),
    "accesses": lambda signature: len(signature.weights) - len(signature.declared_weights),
    "stages": lambda signature: signature.operator.stages,
    "is_part": lambda signature: int(isinstance(signature.operator.options, Part)),
    "weight_sums": lambda signature: len(signature.summed),
    "writes_elements": lambda signature: int(signature.operator.applies),
    "reduces": lambda signature: int(signature.operator.reduces),
    "outputs": lambda signature: sum(operand.output for operand in signature.operands),
    "overlaps": lambda signature: int(signature.operator.overlaps),
    "has_epilogue": lambda signature: int(signature.operator.epilogue is not None),
}


@dataclass(frozen=True)
class Tile:
    """Text in `params` and `where` is an expression over CLASS_TERMS and the kernel's parameters.

    A parameter that the kernel does not have for an operator is left out, and reads as 0.
    """

    kernel: str
    params: Mapping[str, int | str | tuple[int | str, ...]]
    where: tuple[str, ...] = ()  # all must hold
    vendor: str | None = None  # The other vendor's targets do without it.

    def instance(self, operator: Operator, dtypes: Mapping[str, str] | str) -> Instance:
        """Whatever `where` says. Raises an InputError if the tile is impossible for this operator."""
        signature, kernel = definitions_of(operator, self.kernel, dtypes)
        own = {key: value for key, value in self.params.items() if parameter_called(kernel.parameters, key)}
        numbers: dict[str, Any] = {key: value for key, value in own.items() if not _has_text(value)}
        for key, value in own.items():
            if key not in numbers:
                others = complete_parameters(kernel, CLASS_TERMS["bytes"](signature), numbers)
                numbers[key] = _evaluated(value, signature, kernel, others)
        return instance_of(operator, self.kernel, signature.dtypes, numbers)

    def serving(self, operator: Operator, dtypes: Mapping[str, str] | str) -> Instance | None:
        """Its instance for an operator, or None if it does not suit that one."""
        if self.kernel not in operator.all_kernels:
            return None
        try:
            instance = self.instance(operator, dtypes)
        except InputError:
            return None
        suits = all(_evaluated(text, *instance.definitions(), instance.params) for text in self.where)
        return replace(instance, vendor=self.vendor) if suits else None


def served(tiles: Iterable[Tile], operator: Operator, dtypes: Mapping[str, str] | str) -> list[Instance]:
    return [instance for tile in tiles if (instance := tile.serving(operator, dtypes))]


def _has_text(value: object) -> bool:
    return any(map(_has_text, value)) if isinstance(value, tuple) else isinstance(value, str)


def _evaluated(value: object, signature: Signature, kernel: Kernel, params: Mapping[str, Value]) -> Any:
    def meaning(name: str) -> Value:
        if term := CLASS_TERMS.get(name.lower()):
            return term(signature)
        parameter = parameter_called(kernel.parameters, name)
        return params[parameter.name] if parameter else 0

    if isinstance(value, tuple):
        return tuple(_evaluated(item, signature, kernel, params) for item in value)
    if isinstance(value, str):
        return evaluate(value, {name: meaning(name) for name in names_in(value)})
    return value
