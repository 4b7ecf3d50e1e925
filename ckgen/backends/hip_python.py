"""Makes hip-python, of any release from 6.3 to 10, call the libraries that ckgen chose."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from threading import Lock
from types import ModuleType

from ckgen.backends import rocm
from ckgen.errors import CkgenError

_steering = Lock()


@cache
def hiprtc() -> ModuleType:
    """The module `hip.hiprtc`."""
    library = rocm.library(rocm.HIPRTC)
    # hiprtc asks for comgr by its name alone, which LD_LIBRARY_PATH could answer with another release's.
    rocm.open_library(rocm.library(rocm.COMGR))
    module = _bind("hiprtc", library, "hiprtcVersion")
    loaded = rocm.loaded(rocm.HIPRTC)
    if loaded and library.resolve() not in loaded:
        raise CkgenError(f"hip-python opened {loaded[0]} in place of {library}")
    return module


def runtime_path() -> Path:
    """The runtime that is in the process already, if there is one."""
    return next(iter(rocm.loaded(rocm.RUNTIME)), None) or rocm.library(rocm.RUNTIME)


@cache
def hip() -> ModuleType:
    """The module `hip.hip`."""
    library = runtime_path()
    rocm.open_library(library)  # It is loaded here so that it is counted below, whatever hip-python opens.
    module = _bind("hip", library, "hipGetDeviceCount")
    if len(loaded := rocm.loaded(rocm.RUNTIME)) > 1:
        raise CkgenError(
            f"this process has loaded several HIP runtimes ({', '.join(map(str, loaded))}), "
            "and none knows another's memory or streams; make all its packages use one ROCm"
        )
    return module


def _bind(name: str, library: Path, first_call: str) -> ModuleType:
    """Each of hip-python's modules opens a library at its first call, and keeps it."""
    try:
        module = getattr(import_module("hip"), name)
    except (ImportError, AttributeError) as error:
        raise CkgenError(
            f"AMD targets need hip-python ({error}); run `pip install 'hip-python>=6.3'`"
        ) from error
    try:
        with _steering, _steered(name, os.fsencode(library)):
            getattr(module, first_call)()
    except RuntimeError as error:
        raise CkgenError(f"hip-python cannot load {library}: {error}") from error
    except (ImportError, AttributeError) as error:
        raise CkgenError(
            f"this release of hip-python cannot be told which library to open ({error}); "
            "run `pip install 'hip-python>=6.3,<11'`"
        ) from error
    return module


@contextmanager
def _steered(name: str, library: bytes) -> Iterator[None]:
    """Left alone, hip-python prefers AMD's wheel, and knows neither versioned names nor `lib64`."""
    replacement: object
    if holder := sys.modules.get(f"hip.c{name}"):  # Up to release 7.2 the library's name is a variable.
        attribute, replacement = "DLL", library
    else:
        holder = import_module("rocm.bindings.util.paths")
        attribute, replacement = "get_library_path", lambda *_: library
    original = getattr(holder, attribute)
    setattr(holder, attribute, replacement)
    try:
        yield
    finally:
        setattr(holder, attribute, original)
