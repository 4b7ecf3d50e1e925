"""Functors and formulas in PyTorch: its own function where it has one, else the program step by step."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F

from ckgen.language.formula.evaluation import Evaluator
from ckgen.language.formula.programs import Program
from ckgen.operators.functors import Functor
from ckgen.torch.references import TensorFunction, arithmetic

_OWN: dict[str, TensorFunction] = {  # with their default parameters
    "pass_through": torch.clone,
    "relu": F.relu,
    "silu": F.silu,
    "swish": F.silu,
    "gelu": F.gelu,
    "fast_gelu": lambda x: F.gelu(x, approximate="tanh"),
    "add_silu": lambda a, b: F.silu(a + b),
    "add_fast_gelu": lambda a, b: F.gelu(a + b, approximate="tanh"),
    "multiply_fast_gelu": lambda a, b: F.gelu(a * b, approximate="tanh"),
}


def function(
    program: Program, inputs: Sequence[str], params: Mapping[str, float], output: int = 0
) -> TensorFunction:
    """One output of a functor's program, as a function of its inputs. It holds PyTorch's operations alone."""
    evaluator = Evaluator(arithmetic())

    def run(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        named = {name: tensors[index] for index, name in enumerate(inputs)}
        return evaluator.results(program, {**params, **named})[output]

    graph = torch.fx.symbolic_trace(run)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return lambda *tensors: graph(tensors)


def functions(functor: Functor, params: Mapping[str, float]) -> list[TensorFunction]:
    """A function of the inputs for each output."""
    if functor.name in _OWN and params == dict(functor.params):
        return [_OWN[functor.name]]
    return [function(functor.program, functor.inputs, params, output) for output in range(len(functor.exprs))]
