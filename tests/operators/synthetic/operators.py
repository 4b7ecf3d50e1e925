"""Operators that use every hook of the contract at once. No name in them is one of the conventional ones."""

from pathlib import Path

import numpy as np

from ckgen.extend import Operand, Operator, Space, axes_of

FOLDER = Path(__file__).parent


def along(v, t):
    """The tensor with each row's elements, in order, along a last axis."""
    last = np.moveaxis(t, v.axes, range(-len(v.axes), 0))
    return last.reshape(*last.shape[: t.ndim - len(v.axes)], -1)


def ripple(v, t):
    """A value for each element that shows any error in its index."""
    shape = [length if axis in v.axes else 1 for axis, length in enumerate(t.shape)]
    return np.arange(v.count).reshape(shape) % 7


def rows_space(scores, dims):
    axes = axes_of("dims", dims, scores)
    return Space(scores.shape, reduced=axes, weights=axes)


def attend_space(
    bias,
    scores,
    extra=None,
    gain=None,
    heat=None,
    tally=None,
    *,
    dims=-1,
    slope=0.0,
    blend=0.0,
    epilogue=None,
    save=False,
    find=False,
):
    return rows_space(scores, dims)


def attend(v):
    logits = (v.scores + v.extra) * v.heat + v.bias + v.slope * ripple(v, v.scores)
    top = logits.max(v.axes, keepdims=True)
    total = top + np.log(np.exp(logits - top).sum(v.axes, keepdims=True))
    shares = v.epilogue(np.exp(logits - top) * v.gain + total) + ripple(v, v.scores)
    return {
        "shares": shares + (v.blend * v.shares if v.blend else 0),
        "logits": logits,
        "total": total + (v.blend * v.total if v.blend and "total" in v.given else 0),
        "tally": v.tally + total,
        "best": along(v, v.scores).argmax(-1).reshape(top.shape),
    }


ATTEND = Operator(
    "attend",
    "attend.hip",
    (
        Operand("bias", "weights", early=True),
        Operand("scores", leads=True),
        Operand("extra", fill=0.0),
        Operand("gain", "weights", fill=1.0),
        Operand("heat", "kept", fill=1.0, domain=(0.5, 2.0)),
        Operand("tally", "kept", default="wide", fill=0.0, updated=True),
        Operand("shares", output=True, prior="blend"),
        Operand("logits", output=True, when="save"),
        Operand("total", "kept", output=True, default="wide", when="save", prior="blend"),
        Operand("best", "kept", output=True, kind="index", when="find", variant=True),
    ),
    attend_space,
    attend,
    folder=FOLDER,
)


def centre_space(
    upstream, scores, gate, spread=None, offset=None, *, dims=-1, lift=1.0, epilogue=None, sums=True
):
    return rows_space(scores, dims)


def weight_sums(v, axes, of=np.positive):
    terms = {
        "d_spread": v.upstream * v.scores * v.scores * v.gate,
        "d_offset": v.upstream * v.slope(v.scores + v.offset) * v.lift,
    }
    return {name: of(term).sum(axes, keepdims=True) for name, term in terms.items()}


def centre(v):
    value = v.scores + v.spread + ripple(v, v.scores)
    distance = value - value.mean(v.axes, keepdims=True)
    variance = (distance * distance).mean(v.axes, keepdims=True)
    centred = distance * v.gate + v.offset - ripple(v, v.scores)
    return {"centred": centred, "scatter": variance, **weight_sums(v, v.weight_axes)}


CENTRE = Operator(
    "centre",
    "centre.hip",
    (
        Operand("upstream"),
        Operand("scores", leads=True),
        Operand("gate", "kept", default="wide", domain=(0.5, 1.0)),
        Operand("spread", "weights", fill=0.0, early=True),
        Operand("offset", "weights", fill=0.25),
        Operand("centred", output=True),
        Operand("scatter", "kept", output=True, default="wide"),
        Operand("d_spread", "weights", output=True, when="sums", like="spread"),
        Operand("d_offset", "weights", output=True, when="sums", like="spread"),
    ),
    centre_space,
    centre,
    magnitudes=lambda v: weight_sums(v, v.weight_axes, np.abs),
    folder=FOLDER,
    weight_sums="centre_sums",
    backward=True,
)


def sums_space(scores, upstream, gate, offset=None, *, dims=0, lift=1.0, epilogue=None):
    return rows_space(scores, dims)


CENTRE_SUMS = Operator(
    "centre_sums",
    "centre_sums.hip",
    (
        Operand("scores"),
        Operand("upstream"),
        Operand("gate", "weights", default="wide", early=True, domain=(0.5, 1.0)),
        Operand("offset", "kept", fill=0.25),
        Operand("d_offset", "kept", output=True),
        Operand("d_spread", "kept", output=True),
    ),
    sums_space,
    lambda v: weight_sums(v, v.axes),
    state_size=2,
    magnitudes=lambda v: weight_sums(v, v.axes, np.abs),
    folder=FOLDER,
    backward=True,
)


def mix_space(values, extra=None, gain=None, *, channel_dims=-1, blend=0.0, epilogue=None, save=False):
    return Space(values.shape, weights=axes_of("channel_dims", channel_dims, values))


def mix(v):
    summed = v.values + v.extra
    return {"mixed": v.epilogue(summed * v.gain) + (v.blend * v.mixed if v.blend else 0), "summed": summed}


MIX = Operator(
    "mix",
    "mix.hip",
    (
        Operand("values"),
        Operand("extra", fill=2.0),
        Operand("gain", "weights", fill=3.0),
        Operand("mixed", output=True, prior="blend"),
        Operand("summed", output=True, when="save"),
    ),
    mix_space,
    mix,
    kernels=("map", "tile"),
    folder=FOLDER,
)

SYNTHETIC = {operator.name: operator for operator in (ATTEND, CENTRE, CENTRE_SUMS, MIX)}
