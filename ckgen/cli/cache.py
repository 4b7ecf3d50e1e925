"""`ckgen cache list` and `ckgen cache clear`."""

from typer import Typer

from ckgen.cli.options import JsonFlag
from ckgen.cli.output import note, print_json, print_table
from ckgen.paths import cache_dir

app = Typer(no_args_is_help=True, rich_markup_mode=None, help="List or clear the code compiled on first use.")


@app.command("list")
def list_entries(as_json: JsonFlag = False) -> None:
    """List the cached instances."""
    from ckgen.builder.cache import entries

    found = entries()
    size = sum({entry.code: entry.size for entry in found}.values())
    if as_json:
        print_json(vars(entry) | {"source": str(entry.source), "code": str(entry.code)} for entry in found)
    elif found:
        print_table(("name", "target", "source"), ((e.name, e.target, e.source) for e in found))
    note(f"{len(found)} instances, with {size / 1e6:.1f} MB of code, in {cache_dir()}")


@app.command()
def clear() -> None:
    """Remove the cached instances. A fetched compiler stays."""
    from ckgen.builder.cache import clear

    print(f"removed {clear() / 1e6:.1f} MB from {cache_dir()}")
