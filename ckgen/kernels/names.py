"""From an instance's name, which spells it out, back to the instance."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from ckgen.errors import InputError
from ckgen.kernels.instances import Instance, definitions_of, instance_of, role_labels
from ckgen.kernels.kernel import KERNELS
from ckgen.operators.operator import Operator
from ckgen.operators.table import DEFINITIONS, find_operator
from ckgen.plugins import load_entry_points
from ckgen.tensors.dtypes import BYTES

_MAX_LENGTH = 1000
_DTYPE = f"(?:{'|'.join(BYTES)})(?=_|$)"
_NUMBERS = r"[0-9]{1,9}(?:x[0-9]{1,9})*(?=_|$)"


def parse_name(name: str) -> Instance | None:
    """The instance that has exactly this name, if there can be one."""
    if len(name) > _MAX_LENGTH or not re.fullmatch(r"\w+", name, re.ASCII):
        return None
    if found := _search(name):
        return found
    load_entry_points()
    return _search(name)


def _search(name: str) -> Instance | None:
    """Each part of a name may hold underscores, so every way to cut it is tried."""
    for op in list(DEFINITIONS):
        for kernel in list(KERNELS) if name.startswith(f"{op}_") else ():
            for found in re.finditer(f"_{kernel}_({_DTYPE})", name):
                for operator in _variants(op, name[len(op) + 1 : found.start()]):
                    with suppress(InputError):
                        instance = _instance(operator, kernel, found[1], name[found.end() :])
                        if instance.name == name:
                            return instance
    return None


def _variants(op: str, text: str) -> Iterator[Operator]:
    """The operator with each functor and epilogue that `text` may spell."""
    words = text.split("_")
    for cut in range(len(words) + 1):
        with suppress(InputError):
            yield find_operator(op, "_".join(words[:cut]) or None, "_".join(words[cut:]) or None)


def _instance(operator: Operator, kernel: str, dtype: str, rest: str) -> Instance:
    widest = operator.fitted(
        {name: True for name in operator.settings if f"_{name}" in rest}
    )  # as for indices
    roles, rest = _labelled(role_labels(widest), _DTYPE, rest)
    dtypes = {operator.lead.role: dtype} | roles
    parameters = definitions_of(operator, kernel, dtypes)[1].parameters
    texts, _ = _labelled({parameter.name: parameter.short for parameter in parameters}, _NUMBERS, rest)
    params = {
        key: tuple(map(int, text.split("x"))) if "x" in text else int(text) for key, text in texts.items()
    }
    return instance_of(operator, kernel, dtypes, params, infer=False)


def _labelled(labels: Mapping[str, str], pattern: str, text: str) -> tuple[dict[str, str], str]:
    """Takes `_LABELvalue` off the start of a text, for the labels in their order. Also gives the rest."""
    values = {}
    for key, label in labels.items():
        if found := re.match(f"_{re.escape(label)}({pattern})", text):
            values[key] = found[1]
            text = text[found.end() :]
    return values, text
