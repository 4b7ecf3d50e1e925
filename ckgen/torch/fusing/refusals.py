"""The errors of `fuse`. Each names the operation that the user wrote, and its line."""

import re
from collections.abc import Iterable
from pathlib import Path

import torch
from torch.fx import Node

from ckgen.errors import InputError

_FRAME = re.compile(r'File "(.*)", line (\d+), in .*\n(?!\s*File )?(.*)')
_LIBRARIES = (str(Path(torch.__file__).parent), str(Path(__file__).parent))


class Untranslatable(InputError):
    @classmethod
    def at(cls, node: Node, reason: str) -> "Untranslatable":
        """The node is one of Dynamo's, or was made of one."""
        *_, (_, written) = node.meta.get("source_fn_stack") or [("", node.target)]
        name = getattr(written, "__name__", written)
        frames = _FRAME.findall(node.meta.get("stack_trace") or "")
        return cls(f"ckgen cannot translate {name}{_place(frames)}: {reason}")


class Untraceable(Untranslatable):
    """Dynamo made no graph, so no guard remembers this."""

    @classmethod
    def of(cls, error: Exception) -> "Untraceable":
        stack = getattr(error, "real_stack", None) or ()
        frames = [(frame.filename, frame.lineno, frame.line) for frame in stack]
        explanation = re.split(r"\n  Hint|\n\n", str(error))[0]
        cause = " ".join(explanation.split())
        return cls(f"ckgen cannot translate the function{_place(frames)}: {cause:.600}")


def _place(frames: Iterable[tuple[str, object, str]]) -> str:
    """The innermost of the user's lines."""
    own = [frame for frame in frames if not frame[0].startswith(_LIBRARIES)]
    if not own:
        return ""
    file, line, text = own[-1]
    return f" at {file}, line {line}" + (f" (`{text.strip()}`)" if text.strip() else "")
