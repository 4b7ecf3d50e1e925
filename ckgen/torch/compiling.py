"""What torch.compile puts in its graph for a call of ckgen. Importing this loads the compiler."""

from typing import Any

import torch

from ckgen.calls.handover import OPAQUE
from ckgen.tensors.torch_private import tree_map_only


@torch.compiler.allow_in_graph
def in_graph(number: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Only the lengths of tensors stay symbolic."""
    symbols = (torch.SymInt, torch.SymFloat, torch.SymBool)
    args, kwargs = tree_map_only(symbols, lambda symbol: symbol.node.pytype(symbol), (args, kwargs))
    return OPAQUE[int(number)](*args, **kwargs)
