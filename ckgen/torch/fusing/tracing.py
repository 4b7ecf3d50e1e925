"""Makes one graph of ATen operators of Dynamo's graph and of PyTorch's own derivatives of it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Interpreter, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import free_symbols, guard_scalar
from torch.fx.traceback import preserve_node_meta

from ckgen.tensors.torch_private import functionalized, is_wrapped_by_transform, on_fake_tensors
from ckgen.torch.functional import image_layout
from ckgen.torch.fusing.decompositions import decompositions
from ckgen.torch.fusing.nodes import ancestors, base_of, has_tensors
from ckgen.torch.fusing.refusals import Untranslatable
from ckgen.torch.translator.rules import name_of


class Joint(NamedTuple):
    """Its values are the function's results, and then the new value of each argument that it writes."""

    graph: Graph
    arguments: list[Node]
    values: list[Any]  # A result that is an argument is that argument's node.
    written: list[int]  # places among the arguments
    seeds: dict[int, Node]  # the gradient of each value that has one
    gradients: dict[int, Node]  # that of each argument that gets one


class _Following(Interpreter):
    """Runs Dynamo's graph on fake tensors."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.has_autograd = torch.is_grad_enabled()

    def run_node(self, node: Node) -> Any:
        if node.target == "item" and _float_in(node.args[0]) is not None:
            return self.env[node.args[0]]  # type: ignore[index]
        if node.target in ("item", "tolist"):
            raise Untranslatable.at(node, "it hands a tensor's values to Python")
        try:
            result = super().run_node(node)
        except RuntimeError as error:
            raise Untranslatable.at(node, str(error).partition("\n")[0]) from error
        is_last = node.op == "output"
        if torch.is_grad_enabled() != self.has_autograd and (is_last or not self.has_autograd):
            raise Untranslatable.at(node, "the function turns gradients on, or leaves them off")
        if node.target is torch.nn.functional.group_norm and node.args:
            return result.contiguous(memory_format=image_layout(self.env[node.args[0]]))  # type: ignore[index]
        return result

    def call_method(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A `view` may count on a group norm's result being row-major, as PyTorch's is on a GPU."""
        is_reshape = target == "view" and not kwargs and not isinstance(args[-1], torch.dtype)
        return super().call_method("reshape" if is_reshape else target, args, kwargs)


def _float_in(node: Any) -> Any:
    """Dynamo passes a float that has changed in a tensor. This is its symbol, or else None."""
    if not getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False):
        return None
    return next((user.meta["example_value"] for user in node.users if user.target == "item"), None)


def floats_of(graph: Graph) -> list[int]:
    """The places of Python's floats among a graph's arguments."""
    return [
        place for place, node in enumerate(graph.find_nodes(op="placeholder")) if _float_in(node) is not None
    ]


def examples_of(graph: Graph) -> list[Any]:
    """A fake tensor or a symbol for each argument of Dynamo's graph."""
    nodes = graph.find_nodes(op="placeholder")
    return [node.meta["example_value"] if _float_in(node) is None else _float_in(node) for node in nodes]


def joint_of(module: GraphModule) -> Joint:
    examples = examples_of(module.graph)
    try:
        return _traced(module, examples)
    except RuntimeError:  # Some derivatives take no symbol for a number, as that of a power does not.
        lengths = free_symbols([each for each in examples if isinstance(each, Tensor)])
        for each in examples:
            if not isinstance(each, Tensor) and not free_symbols(each) & lengths:
                guard_scalar(each)
        return _traced(module, examples)


def _traced(module: GraphModule, examples: Sequence[Any]) -> Joint:
    has_autograd = torch.is_grad_enabled()
    both = _BothWays(
        module, [place for place, each in enumerate(examples) if has_autograd and _may_vary(each)]
    )
    with (
        on_fake_tensors(),
        preserve_node_meta(),
        torch.set_grad_enabled(has_autograd),
        torch.autograd.set_multithreading_enabled(False),
    ):
        traced = make_fx(functionalized(both.run), decompositions())(*map(_plain, examples))
    for node in traced.graph.nodes:
        if node.op == "get_attr":
            node.meta["constant"] = getattr(traced, node.target)
        if name_of(node) and node.is_impure():
            raise Untranslatable.at(node, "it draws random numbers, or has another effect than its result")
    return both.joint(traced.graph)


def _may_vary(example: Any) -> bool:
    """`vmap` hides whether a tensor needs a gradient."""
    if not isinstance(example, Tensor):
        return False
    return example.requires_grad or (is_wrapped_by_transform(example) and example.is_floating_point())


def _plain(example: Any) -> Any:
    """A subclass or a transformed tensor is traced as a plain one. The formulas' calls then deal with it."""
    if not isinstance(example, Tensor):
        return example if free_symbols(example) else guard_scalar(example)
    if example.is_nested or example.layout != torch.strided:
        raise Untranslatable("ckgen cannot translate a function of nested or sparse tensors")
    return torch.empty_strided(example.shape, example.stride(), dtype=example.dtype, device=example.device)


class _BothWays:
    """Runs a graph and then its gradient. It notes what the trace of that will not show."""

    def __init__(self, module: GraphModule, varying: Sequence[int]) -> None:
        self.module = module
        self.varying = varying  # the places of the arguments that need gradients
        self.same: list[int | None] = []  # for each result, the argument that it is
        self.seeded: list[int] = []  # places among the results and then all the arguments

    def run(self, *given: Any) -> list[Any]:
        leaves = [given[place].requires_grad_() for place in self.varying]
        # A copy may be written in place, which a leaf may not.
        arguments = [each.clone() if place in self.varying else each for place, each in enumerate(given)]
        before = [getattr(each, "grad_fn", None) for each in arguments]
        results = _Following(self.module).run(*arguments)
        places = {id(each): place for place, each in enumerate(arguments)}
        self.same = [places.get(id(result)) for result in results]
        fresh = [None if id(result) in places else result for result in results]
        values = [*fresh, *arguments]
        histories = zip([None] * len(fresh) + before, values, strict=True)
        self.seeded = [
            place for place, (old, each) in enumerate(histories) if getattr(each, "grad_fn", old) is not old
        ]
        outputs = [values[place] for place in self.seeded]
        seeds = [torch.empty_like(output) for output in outputs]
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            gradients = torch.autograd.grad(outputs, leaves, seeds, allow_unused=True) if outputs else ()
        return [*values, *seeds, *gradients]

    def joint(self, graph: Graph) -> Joint:
        arguments = [node for node in graph.nodes if node.op == "placeholder"]
        self._drop_identities(graph)
        returned = iter(graph.output_node().args[0])  # type: ignore[arg-type]
        pairs = zip(self.same, returned, strict=False)
        results = [own if place is None else arguments[place] for place, own in pairs]
        after = zip(arguments, returned, strict=False)
        updates = {place: new for place, (old, new) in enumerate(after) if _is_tensor(new) and new is not old}
        for base in {*map(base_of, filter(_is_tensor, results))} & {*map(base_of, updates.values())}:
            raise Untranslatable.at(base, "it returns a view of an argument that it writes")
        places = [*range(len(results)), *(len(results) + place for place in updates)]
        seeds = {places.index(place): next(returned) for place in self.seeded}
        for seed in seeds.values():
            seed.args = ()
        gradients = {place: node for place, node in zip(self.varying, returned, strict=False) if node}
        return Joint(graph, arguments, [*results, *updates.values()], [*updates], seeds, gradients)

    def _drop_identities(self, graph: Graph) -> None:
        """They have done their work for autograd, but for those that make a result a tensor of its own."""
        results = [*filter(_is_tensor, graph.output_node().args[0][: len(self.same)])]  # type: ignore[index]
        views = ancestors(results, {*map(base_of, results)}.__contains__)
        copies = [node for node in graph.nodes if name_of(node) == "clone"][: len(self.varying)]
        aliases = [node for node in graph.nodes if name_of(node) in ("detach", "alias") and node not in views]
        for node in [*copies, *aliases]:
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Node) and has_tensors(value)
