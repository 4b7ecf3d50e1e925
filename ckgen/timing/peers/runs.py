"""Times what a user would run in ckgen's place, on the same tensors."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import isfinite
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from ckgen.problems.tolerances import Bound
from ckgen.tensors.dtypes import unpacked
from ckgen.timing.peers.forms import Form, Tensors
from ckgen.timing.peers.libraries import liger_form, quack_form
from ckgen.timing.peers.pytorch import form_of
from ckgen.timing.profiler import reason_of
from ckgen.timing.torch_fixture import TorchFixture
from ckgen.timing.training import site_for

LARGEST_ERROR = 0.03  # peers round between their steps, so this only tells right from wrong


def _compiled_form(fixture: TorchFixture) -> Form | None:
    """With `fullgraph`, a graph break or the recompile limit is an error, never a silent return to eager."""
    if not (form := form_of(fixture.problem, fixture.device)):
        return None
    torch.compiler.reset()  # the forms of one operator share their code, and with it that limit
    run = _unrolled(form, _inputs(form, fixture)[0]) if form.is_traced else form.run
    return replace(form, run=torch.compile(run, fullgraph=True, dynamic=False))


def _unrolled(form: Form, example: Tensors) -> Callable[[Tensors], Tensors]:
    """A formula's PyTorch operations alone: torch.compile cannot follow the code that walks its steps."""
    names = list(example)
    outputs = list(form.run(example))
    graph = make_fx(lambda *tensors: (*form.run(dict(zip(names, tensors, strict=True))).values(),))(
        *example.values()
    )
    return lambda tensors: dict(zip(outputs, graph(*[tensors[name] for name in names]), strict=True))


def _own_form(fixture: TorchFixture) -> Form:
    """ckgen's own function, in the form that a peer has."""
    site = site_for(fixture.problem)
    scalars = tuple(fixture.problem.scalars.values())

    def run(tensors: Tensors) -> Tensors:
        results = site.run(tuple(tensors[name] for name in site.given), scalars, None, None)
        return dict(zip(site.output_names, results if isinstance(results, tuple) else [results], strict=True))

    return Form(run)


_FORMS: dict[str, Callable[[TorchFixture], Form | None]] = {
    "ckgen": _own_form,
    "eager": lambda fixture: form_of(fixture.problem, fixture.device),
    "compile": _compiled_form,
    "liger": lambda fixture: liger_form(fixture.problem),
    "quack": lambda fixture: quack_form(fixture.problem),
}


def _inputs(form: Form, fixture: TorchFixture) -> list[Tensors]:
    return [form.prepare({o.name: tensors[o.name] for o in fixture.read}) for tensors in fixture.sets]


@torch.no_grad()
def run_once(peer: str, fixture: TorchFixture) -> None:
    """Makes a peer compile what `time_peer` will need."""
    if form := _FORMS[peer](fixture):
        form = fixture.as_timed(form)
        form.run(_inputs(form, fixture)[0])


@torch.no_grad()
def time_peer(peer: str, fixture: TorchFixture) -> dict[str, Any]:
    """`status`, and `time_us`, `score` and `error` or else a `reason`. It raises nothing."""
    try:
        if not (form := _FORMS[peer](fixture)) or fixture.expected is None:
            return {"status": "refused", "reason": "it has no such operator"}
        fixture.reset()
        form = fixture.as_timed(form)
        inputs = _inputs(form, fixture)
        error = _error(form.run(inputs[0]), fixture.expected)
        if not isfinite(error) or error > LARGEST_ERROR:
            return {"status": "failed", "reason": f"its result is off by {error:.2g} of the reference's norm"}
        time_us = fixture.time_torch([partial(form.run, tensors) for tensors in inputs])
        return {"status": "ok", "time_us": time_us, "score": fixture.copy_us / time_us, "error": error}
    except Exception as failure:
        return {"status": "failed", "reason": reason_of(failure)}
    finally:
        _release_graphs()


def _release_graphs() -> None:
    """A dead graph's memory comes back only when asked for, which no later capture could do."""
    with suppress(RuntimeError):  # a device that has failed says so at its next use
        torch.cuda.empty_cache()


def _error(results: Tensors, expected: dict[str, Bound]) -> float:
    """The largest |what exceeds the tolerance| / |reference|, over the reference's finite elements."""
    errors = []
    for name in results.keys() & expected.keys():
        value, allowed = expected[name]
        result = results[name] if results[name].numel() == value.numel() else unpacked(results[name], torch)
        difference = (result.reshape(value.shape).double() - value).abs_().sub_(allowed).clamp_(min=0)
        difference.masked_fill_(~value.isfinite(), 0)
        errors.append(difference.norm() / value.nan_to_num(0, 0, 0).norm().clamp(min=1e-300))
    return float(torch.stack(errors).max())
