"""What `profile`, `tune` and `bench` share: a flag for a file, and their entries of --json's list."""

from typing import TYPE_CHECKING, Any

from typer import Option

from ckgen.cli.output import record

if TYPE_CHECKING:
    from ckgen.timing import Timing

MEASURES = ("status", "reason", "time_us", "gb_per_s", "copy_us", "score")


def file_flag(flag: str, text: str) -> Any:
    return Option(flag, metavar="FILE", dir_okay=False, help=text)


def timing_record(timing: "Timing", **more: object) -> dict[str, Any]:
    return record(timing.instance, **{key: getattr(timing, key) for key in MEASURES}, **more)


def no_instance(target: str, op: str, **more: object) -> dict[str, Any]:
    """The keys of a record, for a problem that no instance ran."""
    return dict.fromkeys(("name", "kernel", "dtypes", "params")) | {"op": op, "target": target} | more
