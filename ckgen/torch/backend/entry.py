"""The back end that PyTorch finds by the name "ckgen", and the pass that it gives to Inductor."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch.fx import Graph, GraphModule

from ckgen.calls.registries import is_any_in_use
from ckgen.errors import InputError
from ckgen.selection.heuristic import factors_in_use
from ckgen.tensors.torch_private import Function, tree_leaves
from ckgen.torch.backend import inductor
from ckgen.torch.backend.choices import TAKES, Chooser, objection_to_graph
from ckgen.torch.backend.kernels import start_compiling
from ckgen.torch.backend.layouts import Layouts
from ckgen.torch.backend.nodes import tensors_of
from ckgen.torch.backend.partition import Partition
from ckgen.torch.backend.replacing import replace
from ckgen.torch.backend.report import note
from ckgen.torch.backend.rewrites import add_bias_apart, repeat_for_upsampling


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
    earlier = inductor.setting(inductor.PASS_OPTION, compiler.config)
    own = Pass(takes or usual, ("cuda", "cpu") if takes in ("timed", "all") else ("cuda",), earlier)
    compiler.config[inductor.PASS_OPTION] = own
    for node in [*module.graph.nodes]:
        if getattr(getattr(node.meta.get("example_value"), "device", None), "type", None) in own.devices:
            repeat_for_upsampling(node)
    module.recompile()
    return compiler(module, inputs)


compile_graph.reset = inductor.reset_cuda_graphs  # type: ignore[attr-defined]


class Pass(inductor.GraphPass):
    def __init__(self, takes: str, devices: tuple[str, ...], earlier: Any) -> None:
        """`earlier` is the user's own pass, or a list of them, or None."""
        self.takes = takes
        self.devices = devices
        self.earlier = [*filter(None, tree_leaves(earlier))]

    def uuid(self) -> object:
        """Inductor's caches key on it, and pass by where it is None. A user's registry has no such name."""
        names = [each.uuid() if isinstance(each, inductor.GraphPass) else None for each in self.earlier]
        if is_any_in_use() or None in names:
            return None
        return inductor.digest_of_ckgen(), repr(factors_in_use()), self.takes, self.devices, *names

    def __call__(self, graph: Graph) -> None:
        for each in self.earlier:
            inductor.run_pass(each, graph)
        if reason := objection_to_graph(graph):
            return note((node for node in graph.nodes if node.op == "call_function"), False, reason)
        for node in [*graph.nodes]:
            if any(tensor.device.type in self.devices for tensor in tensors_of(node)):
                add_bias_apart(node)
        chooser = Chooser(self.takes, self.devices, inductor.is_inference(graph))
        layouts = Layouts(graph)
        for found in Partition(graph, chooser.objection).regions():
            note(found.nodes, *(chooser.consider(found, layouts) if found.calls else (False, found.reason)))
        start_compiling(chooser.instances)
        replace(graph, chooser.offers, layouts)
