"""The back end that PyTorch finds by the name "ckgen", and the passes that it gives to Inductor."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from ckgen.calls.registries import is_any_in_use
from ckgen.errors import InputError
from ckgen.selection.heuristic import factors_in_use
from ckgen.tensors.torch_private import Function, tree_leaves
from ckgen.torch.backend import inductor
from ckgen.torch.backend.choices import TAKES, Chooser, objection_to_graph, wants_pooling
from ckgen.torch.backend.kernels import start_compiling
from ckgen.torch.backend.layouts import Layouts
from ckgen.torch.backend.partition import Partition
from ckgen.torch.backend.replacing import replace
from ckgen.torch.backend.report import note
from ckgen.torch.backend.rewrites import add_bias_apart, mask_from_the_norm, repeat_for_upsampling
from ckgen.torch.translator.pooling import pooling_of, replace_pooling


def compile_graph(
    module: GraphModule,
    inputs: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Function:
    """It takes Inductor's modes and options, and `ckgen_takes`."""
    options = dict(options or {})
    takes = options.pop("ckgen_takes", None)
    if takes is not None and takes not in TAKES:
        raise InputError(f"ckgen_takes must be one of {', '.join(TAKES)}; it is {takes!r:.80}")
    compiler = inductor.configured(mode, options)
    usual = "timed" if inductor.setting("max_autotune", compiler.config) else "faster"
    takes, devices = takes or usual, ("cuda", "cpu") if takes in ("timed", "all") else ("cuda",)
    _rewrite(repeat_for_upsampling, devices, module.graph)
    _rewrite(partial(_take_pooling, takes, compiler.config), devices, module.graph)
    module.recompile()
    passes = {
        inductor.JOINT_PASS: partial(_rewrite, mask_from_the_norm, devices),
        inductor.LAST_PASS: partial(take_regions, takes, devices),
    }
    for option, work in passes.items():
        compiler.config[option] = _Pass(work, (takes, devices), inductor.setting(option, compiler.config))
    return compiler(module, inputs)


compile_graph.reset = inductor.reset_cuda_graphs  # type: ignore[attr-defined]


def take_regions(takes: str, devices: Collection[str], graph: Graph) -> None:
    if reason := objection_to_graph(graph):
        return note((node for node in graph.nodes if node.op == "call_function"), False, reason)
    _rewrite(add_bias_apart, devices, graph)
    chooser = Chooser(takes, devices, inductor.is_inference(graph))
    layouts = Layouts(graph)
    for found in Partition(graph, chooser.objection).regions():
        note(found.nodes, *(chooser.consider(found, layouts) if found.calls else (False, found.reason)))
    start_compiling(chooser.instances)
    replace(graph, chooser.offers, layouts)


def _take_pooling(takes: str, config: Mapping[str, Any], node: Node) -> None:
    """Its gradient must be derived with it, so this cannot wait for Inductor's graphs."""
    if (arguments := pooling_of(node)) and wants_pooling(takes, config, node, arguments["name"]):
        note([node], True, "ckgen's pooling gathers its gradient")
        replace_pooling(node, arguments)


def _rewrite(rule: Callable[[Node], None], devices: Collection[str], graph: Graph) -> None:
    for node in [*graph.nodes]:
        result = node.meta.get("val", node.meta.get("example_value"))
        if isinstance(result, Tensor) and result.device.type in devices:
            rule(node)


class _Pass(inductor.GraphPass):
    def __init__(self, work: Callable[[Graph], None], settings: object, earlier: Any) -> None:
        """`earlier` is the user's own pass, or a list of them, or None."""
        self.work = work
        self.settings = settings
        self.earlier = [*filter(None, tree_leaves(earlier))]

    def uuid(self) -> object:
        """Inductor's caches key on it, and stand aside if it is None. A user's registry has no name."""
        names = [each.uuid() if isinstance(each, inductor.GraphPass) else None for each in self.earlier]
        if is_any_in_use() or None in names:
            return None
        return inductor.digest_of_ckgen(), repr(factors_in_use()), self.settings, *names

    def __call__(self, graph: Graph) -> None:
        for each in self.earlier:
            inductor.run_pass(each, graph)
        self.work(graph)
