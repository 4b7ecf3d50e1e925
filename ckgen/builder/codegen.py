"""From an instance to HIP source. Jinja binds constants and types and picks pieces; the logic is C++."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from hashlib import sha256
from pathlib import Path
from traceback import extract_tb
from typing import Any

from ckgen.backends import resolve
from ckgen.backends.protocol import Target
from ckgen.builder.accesses import access_to
from ckgen.builder.formula_code import formula_code, inline
from ckgen.errors import CkgenError
from ckgen.kernels.instances import Instance
from ckgen.kernels.kernel import Signature
from ckgen.language.integers.rules import evaluate
from ckgen.operators.addressing import Counter
from ckgen.operators.operator import FORMULA_TEMPLATE
from ckgen.operators.typed_programs import writes_scales
from ckgen.paths import TEMPLATES
from ckgen.tensors.dtypes import FLOATS, WIDE_INTEGERS


@lru_cache(maxsize=32)
def _environment(folders: tuple[Path, ...]) -> Any:
    from jinja2 import FileSystemLoader, StrictUndefined
    from jinja2.sandbox import SandboxedEnvironment

    from ckgen.builder.source_lines import MarkOrigins

    return SandboxedEnvironment(
        loader=FileSystemLoader([*folders, TEMPLATES]),
        extensions=[MarkOrigins],
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def _render(
    template: str,
    folders: tuple[Path, ...],
    subject: str,
    context: dict[str, Any],
    preceding: Callable[[], str] = str,
) -> str:
    """`preceding` gives the source that comes before this, whose lines a compiler counts too."""
    from jinja2 import TemplateNotFound, TemplateSyntaxError

    from ckgen.builder.source_lines import has_marks, with_directives

    try:
        text = _environment(folders).get_template(template).render(context)
    except TemplateSyntaxError as error:
        raise CkgenError(f"{subject}: {error.filename}:{error.lineno}: {error.message}") from None
    except TemplateNotFound as error:
        raise CkgenError(
            f"{subject}: no template {error.name} in {[*map(str, (*folders, TEMPLATES))]}"
        ) from None
    except Exception as error:  # A template's own expressions can raise anything.
        raise CkgenError(f"{subject}: {_template_line(error)}: {error}") from None
    return with_directives(text, preceding().count("\n")) if has_marks(text) else text


def _template_line(error: Exception) -> str:
    """Jinja puts the lines of templates into a traceback."""
    frames = [frame for frame in extract_tb(error.__traceback__) if not frame.filename.endswith((".py", ">"))]
    return f"{frames[-1].filename}:{frames[-1].lineno}" if frames else "a template failed"


def _formulas(signature: Signature, target: Target) -> dict[str, Any]:
    """The program and the epilogue as C++, and each scalar's name there. No name of the user's is used."""
    operator = signature.operator
    epilogue = signature.operator.epilogue
    names = {name: name for name in operator.scalars}
    context: dict[str, Any] = {"epilogue": "x", "epilogue_slope": "1"}
    if operator.template == FORMULA_TEMPLATE:
        names = {name: f"parameter{index}" for index, name in enumerate(names)}
        context["formula"] = formula_code(signature, names)
    elif epilogue:
        own = {name: f"parameter{index}" for index, (name, _) in enumerate(epilogue.params)}
        names |= {f"epilogue_{name}": field for name, field in own.items()}
        variables = {epilogue.inputs[0]: "x"} | {name: f"e.{field}" for name, field in own.items()}
        context["epilogue"] = inline(epilogue.program, variables)
        if operator.backward or epilogue.derivative:
            context["epilogue_slope"] = inline(epilogue.slope, variables)
    integers = [names[name] for name in operator.integer_scalars]
    return context | {"scalars": list(names.values()), "scalar_names": names, "integer_scalars": integers}


def _integer_fields(signature: Signature) -> list[str]:
    """The operands that an operator sees as i64. The compute type holds every value of a narrower integer."""
    takes_integers = signature.operator.takes_integers
    wide = [o for o in signature.operands if signature.dtypes[o.role] in WIDE_INTEGERS]
    if signature.operator.is_derived:  # Its steps would only convert such a real back.
        wide += [o for o in signature.operands if signature.dtypes[o.role] in ("u8", "i8") and not o.output]
    counters = [operand.field for operand in signature.operands if isinstance(operand.addressing, Counter)]
    return [operand.field for operand in wide if takes_integers or operand.kind == "index"] + counters


def _members(instance: Instance, names: Iterable[str]) -> dict[str, str]:
    """What `Arguments` calls each operand and scalar. The kernel's own arguments keep their names."""
    taken = {"workspace", "step", *instance.recipe.arguments}
    return {name: f"operators_{name}" if name in taken else name for name in names}


def _inputs(instance: Instance) -> tuple[tuple[Path, ...], dict[str, Any]]:
    """The folders to search before the shipped one, and what the templates are given."""
    signature, kernel = instance.definitions()
    scope = instance.scope()
    folders = (*instance.templates, *filter(None, (signature.operator.folder, kernel.folder)))
    target = resolve(instance.target or "cpu-wave64")[1]
    formulas = _formulas(signature, target)
    fields = (operand.field for operand in signature.operands)
    members = _members(instance, (*fields, *formulas["scalars"]))
    return folders, {
        "name": instance.name,
        "symbol": instance.symbol,
        "kernel": instance.kernel,
        "kernel_template": kernel.template,
        "params": instance.params,
        "dtypes": instance.dtypes,
        "operator": signature.operator,
        "operands": signature.operands,
        "state_bytes": signature.state_bytes,
        "weight_bytes": signature.weight_bytes,
        "arguments": instance.recipe.arguments,
        "index_arguments": kernel.index_arguments,
        "widths": {field: evaluate(text, scope) for field, text in kernel.widths.items()},
        "directions": {field: evaluate(text, scope) for field, text in kernel.directions.items()},
        "distinct": {field: int(evaluate(text, scope)) for field, text in kernel.distinct.items()},
        "constant": lambda text: int(evaluate(text, scope)),
        "target": target,
        "floats": FLOATS,
        "table_lengths": [
            f"{o.field}_entries{axis or ''}"
            for o in signature.operands
            for axis in range(o.addressing.indexed)
        ],
        "integers": _integer_fields(signature),
        "stages": signature.operator.stages,
        "group": signature.operator.group,
        "reduces": signature.operator.reduces,
        "scaled_states": len(signature.program.atoms("_unit")) if signature.program else 0,
        "writes_scales": writes_scales(signature.operator, instance.dtypes),
        "members": members,
        "access": {o.field: access_to(o, members, formulas["scalar_names"]) for o in signature.operands},
        **formulas,
    }


def prelude(target: Target, templates: tuple[Path, ...] = ()) -> str:
    """What a file starts with, before any number of bodies."""
    return _render("prelude.hip", templates, target.name, {"target": target})


def body(instance: Instance) -> str:
    folders, context = _inputs(instance)
    return _render("instance.hip", folders, instance.name, context, partial(_head, instance))


def _head(instance: Instance) -> str:
    return prelude(resolve(instance.target or "cpu-wave64")[1], instance.templates) + "\n"


def source(instance: Instance) -> str:
    return _head(instance) + body(instance)


def _files(folder: Path) -> Iterator[Path]:
    """The files that may be templates. A user's folder may also hold a build or an environment."""
    for path in sorted(folder.glob("[!.]*")):
        if path.is_file() and path.suffix not in (".pyc", ".yaml"):
            yield path
        elif path.is_dir() and not any((path / mark).exists() for mark in ("manifest.json", "pyvenv.cfg")):
            yield from () if path.is_symlink() else _files(path)


def _digest(folders: tuple[Path, ...]) -> str:
    digest = sha256()
    for folder in folders:
        for path in _files(folder):
            digest.update(bytes(path.relative_to(folder)) + sha256(path.read_bytes()).digest())
    return digest.hexdigest()


_shipped_digest = lru_cache(lambda: _digest((TEMPLATES,)) + sha256(Path(__file__).read_bytes()).hexdigest())


def fingerprint(instance: Instance) -> str:
    """A digest of all that the source is made from. It renders nothing, so a warm cache never needs Jinja."""
    folders, context = _inputs(instance)
    operator = context.pop("operator")
    del context["constant"]
    parts = (
        context,
        operator.functor,
        operator.template,
        operator.applies,
        operator.streams,
        operator.copies_if,
        instance.recipe.values,
    )
    return sha256(f"{_shipped_digest()}{_digest(folders)}{parts}".encode()).hexdigest()
