"""Gives the child of a fork new locks, since the threads that held the old ones do not exist there."""

import os
import sys
from functools import cached_property
from threading import Lock, RLock
from weakref import WeakSet


class Locked:
    """An object with a `lock`. What that guards must be sound wherever its holder is stopped."""

    def __init__(self) -> None:
        self.lock = Lock()
        _guarded.add(self)


_guarded: WeakSet[Locked] = WeakSet()


def _renew_guards() -> None:
    for owner in _guarded:
        owner.lock = Lock()


def _renew_cached_properties() -> None:
    """Before Python 3.12, each has one lock for all the objects of its class."""
    modules = [module for name, module in sys.modules.items() if module and name.startswith("ckgen.")]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    for member in (member for each in classes for member in vars(each).values()):
        if isinstance(member, cached_property):
            vars(member)["lock"] = RLock()


os.register_at_fork(after_in_child=_renew_guards)
if sys.version_info < (3, 12):
    os.register_at_fork(after_in_child=_renew_cached_properties)
