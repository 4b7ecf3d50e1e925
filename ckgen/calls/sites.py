"""A site: a call without its tensors and scalars. It keeps the calls that were prepared for it."""

from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any
from weakref import WeakSet

from ckgen.calls.handover import to_pytorch
from ckgen.calls.registries import is_offered, on_use, registry_for
from ckgen.errors import InputError
from ckgen.launch.devices import target_of
from ckgen.launch.prepared import Call
from ckgen.operators.definition import DTYPE_OPTIONS
from ckgen.operators.gradients import can_save
from ckgen.operators.operator import REQUIRED, Operator
from ckgen.operators.options import Saving
from ckgen.plugins import on_redefinition
from ckgen.problems.openings import FEW_ROWS, Opening, counting_axis
from ckgen.problems.problem import Problem, problem_for
from ckgen.selection.open_calls import OpenCallCache
from ckgen.selection.open_rows import OpenRows
from ckgen.tensors import describe, is_watched
from ckgen.tensors.aliases import Results, StreamLike, Tensor
from ckgen.tensors.arguments import naming, needs_gradient, shape_of
from ckgen.tensors.dtypes import dtype_name
from ckgen.tensors.loans import is_foreign, with_loans
from ckgen.tensors.specs import TensorSpec

MOST_SITES = 4096

Scalars = tuple[float, ...]  # all of an operator's, in order


class Site:
    def __init__(self, operator: Operator, settings: dict[str, Any], given: tuple[str, ...]) -> None:
        """`given` names the inputs that are present, and under PyTorch any output that is blended into."""
        self.operator = operator
        self.settings = settings
        self.given = given
        self.inputs = tuple(operand for operand in operator.inputs if operand.name in given)
        self.updated = tuple(operand for operand in self.inputs if operand.updated)
        self.read_inputs = tuple(operand.name for operand in self.inputs if not operand.updated)
        self.outputs = operator.outputs_for(dict.fromkeys(given, True) | settings)
        self.output_names = tuple(operand.name for operand in self.outputs)
        self.forget()
        _living.add(self)

    def forget(self) -> None:
        """Starts with a new cache, since another thread may be in the middle of using the old one."""
        self._calls = OpenCallCache()
        # Compiled graphs keep their calls here, under keys of their own.
        self.compiled_calls: dict[Hashable, Any] = {}
        self.lacks_rule = False  # whether the build in use has the derived gradient, and not the rule's
        vars(self).pop("for_training", None)

    def changed(self, **settings: Any) -> "Site":
        return site_of(self.operator, self.settings | settings, self.given)

    def for_shapes(self, tensors: tuple[Tensor, ...]) -> "Site":
        """The site whose operator these tensors get. A gradient must be derived from that one."""
        if not self.operator.options.follows_shapes:
            return self
        named = zip(self.given, tensors, strict=False)
        specs = {name: TensorSpec(shape_of(tensor), "f32") for name, tensor in named}
        return site_of(self.operator.fitted(specs), self.settings, self.given)

    @cached_property
    def for_training(self) -> "Site":
        """The site that also gives what its gradient reads."""
        operator = self.operator
        rule = operator.gradient
        saving = Saving(operator.options)
        is_derived = not rule or rule.is_roundabout
        if is_derived and operator.variant and can_save(operator) and is_offered(operator.name, saving.word):
            return site_of(operator.variant(saving), self.settings, self.given)
        return self.changed(**rule.asks) if rule else self

    def problem(self, tensors: Mapping[str, Tensor], out: Results = None) -> Problem:
        """The problem of some tensors or their specs, with the default scalars."""
        inputs = {operand.name: tensors.get(operand.name) for operand in self.inputs}
        tables = {o.name: tensors[o.name] for o in self.outputs if o.is_scattered and o.name in tensors}
        return problem_for(self.operator, {**self.settings, **inputs, **tables, "out": out})

    def run(self, tensors: tuple[Tensor, ...], scalars: Scalars, out: Results, stream: StreamLike) -> Results:
        """Every call comes through here, with a tensor for each of its `inputs`. Outputs may follow."""
        passed = tensors
        if out is not None:
            passed += tuple(out) if type(out) is tuple or type(out) is list else (out,)
        call = self._calls.latest
        if not (call and (pointers := call.match(passed))):
            tensors, outs = passed[: len(self.inputs)], passed[len(self.inputs) :]
            if needs_gradient(passed):
                return to_pytorch().run(self, tensors, scalars, outs, stream)
            call, pointers = self._calls.search(passed)
            if call is None:
                return self._run_first(tensors, scalars, outs, stream, pointers)
        return call.run(passed, pointers, scalars, stream)

    def _run_first(
        self,
        tensors: tuple[Tensor, ...],
        scalars: Scalars,
        outs: tuple[Tensor, ...],
        stream: StreamLike,
        pointers: list[int],
    ) -> Results:
        """Runs a call that is unlike every earlier one, or that no cache can serve."""
        passed = tensors + outs
        if any(map(is_watched, passed)):
            return to_pytorch().run(self, tensors, scalars, outs, stream)
        if any(map(is_foreign, passed)):
            return with_loans(
                lambda lent, **options: self.run(lent, scalars, **options), tensors, outs, stream
            )
        return self._plan(tensors, outs).run(passed, pointers, scalars, stream)

    def prepare(self, tensors: tuple[Tensor, ...], outs: tuple[Tensor, ...]) -> Call:
        """The call for plain tensors, which is not run."""
        return self._calls.search(tensors + outs)[0] or self._plan(tensors, outs)

    def _plan(self, tensors: tuple[Tensor, ...], outs: tuple[Tensor, ...]) -> Call:
        passed = tensors + outs
        problem = self.problem(dict(zip(self.given, tensors, strict=False)), outs)
        registry = registry_for(target_of(describe(self.inputs[0].name, tensors[0]).place))
        plan = registry.plan(problem)
        call = plan.bind(self.for_shapes(tensors).inputs, tensors, outs)
        key = self._calls.add(passed, call)
        axis = counting_axis(plan.problem)
        if axis is not None and problem.space.shape[axis] > FEW_ROWS:
            self._calls.open(key, passed, call, OpenRows(registry, Opening(plan.problem, axis)))
        return call


_sites: dict[Hashable, Site] = {}
_living: WeakSet[Site] = WeakSet()


def site_of(operator: Operator, arguments: Mapping[str, Any], given: tuple[str, ...]) -> Site:
    """The one site for the settings and the dtype options among `arguments`."""
    usual = {name: default for name, default in operator.settings.items() if default is not REQUIRED}
    settings = usual | {
        name: _frozen(name, arguments[name]) for name in operator.settings if name in arguments
    }
    for name in DTYPE_OPTIONS:
        if arguments.get(name) is not None and name not in given:
            with naming(name):
                settings[name] = dtype_name(arguments[name])
    key = (operator, repr(settings), given)  # The text tells 2 from 2.0 and from True.
    if (site := _sites.get(key)) is None:
        if len(_sites) > MOST_SITES:
            _sites.clear()
        site = _sites[key] = Site(operator.fitted(dict.fromkeys(given, True) | settings), settings, given)
    return site


def _frozen(name: str, setting: Any) -> Hashable:
    """A setting in a form that its owner cannot change later."""
    if hasattr(setting, "tolist"):
        setting = setting.tolist()
    if isinstance(setting, list | tuple):
        setting = tuple(_frozen(name, item) for item in setting)
    if isinstance(setting, set):
        setting = frozenset(setting)
    try:
        hash(setting)
    except TypeError:
        raise InputError(f"{name} cannot be {setting!r:.80}") from None
    return setting


def _forget_calls() -> None:
    for site in list(_living):
        site.forget()


on_use.append(_forget_calls)
on_redefinition.append(_forget_calls)
