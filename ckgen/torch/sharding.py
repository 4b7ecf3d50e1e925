"""DTensors. A call runs on the shards of any kept axis; all else is gathered first."""

from typing import Any

import torch

from ckgen.calls.sites import Scalars, Site
from ckgen.operators.addressing import Counter
from ckgen.operators.operand import Operand
from ckgen.operators.windows import Columns
from ckgen.problems.problem import Problem
from ckgen.tensors.specs import TensorSpec
from ckgen.torch.registration import results_of
from ckgen.torch.sites import Tensors, problem_of, results_in_graph


def on_shards(site: Site, tensors: Tensors, scalars: Scalars) -> Tensors:
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    problem = problem_of(site, tensors)
    operands = {operand.name: operand for operand in problem.operands}
    sharded = {name: tensor for name, tensor in tensors.items() if isinstance(tensor, DTensor)}
    leader = max(sharded, key=lambda name: (operands[name].spans == "all", sharded[name].dim()))
    mesh = sharded[leader].device_mesh
    # For each axis of the mesh, the axis of the space that it cuts, or None.
    by_dim = {dim: axis for axis, dim in _cuttable(problem, operands[leader]).items()}
    cuts = [by_dim.get(each.dim) if type(each) is Shard else None for each in sharded[leader].placements]

    def placements(operand: Operand, across: Any) -> list[Any]:
        """`across` is for an operand that is the same in every shard of a cut."""
        dims = _cuttable(problem, operand)
        return [
            Replicate() if axis is None else Shard(dims[axis]) if axis in dims else across for axis in cuts
        ]

    local = {}
    for name, tensor in tensors.items():
        whole = (
            sharded[name] if name in sharded else DTensor.from_local(tensor, mesh, [Replicate()] * mesh.ndim)
        )
        wanted = placements(operands[name], Replicate())
        placed = whole if wanted == list(whole.placements) else whole.redistribute(mesh, wanted)
        local[name] = placed.to_local(grad_placements=placements(operands[name], Partial()))
    local |= {operand.name: local[operand.name].clone() for operand in site.updated}
    found = local | results_of(site, local, scalars, {})
    results = {}
    for operand in results_in_graph(site):
        spec = problem.tensors[operand.name]
        layout = {"shape": torch.Size(spec.shape), "stride": spec.strides}
        result = DTensor.from_local(found[operand.name], mesh, placements(operand, Partial()), **layout)
        results[operand.name] = result if operand.output or operand.name in sharded else result.full_tensor()
    return results


def _cuttable(problem: Problem, operand: Operand) -> dict[int, int]:
    """The tensor's own axis for each axis of the space along which it varies and a call may be cut."""
    space = problem.space
    rank = len(space.lengths)
    counted = (o.addressing.axis for o in problem.operator.pieces if isinstance(o.addressing, Counter))
    whole = {axis % rank for axis in counted if axis is not None}
    whole |= (
        set(space.kept)
        if problem.operator.numbers_rows or any(o.is_scattered for o in problem.outputs)
        else set()
    )
    has_columns = any(isinstance(o.addressing, Columns) for o in problem.operands)
    whole |= set(range(0 if has_columns else rank - 2 * len(space.window), rank))
    whole |= {*space.reduced, *([rank - 1] if space.cut else [])}
    whole |= {space.split[0], space.split[0] + 1} if space.split else set()
    dense = TensorSpec(problem.tensors[operand.name].shape, "f32")
    own = list(zip(dense.shape, dense.strides, strict=True))
    view = enumerate(zip(*space.view(operand, dense), strict=True))
    return {axis: own.index(place) for axis, place in view if axis not in whole and place in own}
