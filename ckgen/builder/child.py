"""The program that compiles one file: two pickles on stdin, and the code or a message on stdout."""

import os
import pickle
import sys
from pathlib import Path
from types import ModuleType


def main() -> None:
    reply = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a compiler prints must not reach the reply
    sys.path[:], module, file = pickle.load(sys.stdin.buffer)
    if module.startswith("ckgen.backends."):  # these need nothing of ckgen/__init__.py, such as NumPy
        sys.modules["ckgen"] = package = ModuleType("ckgen")
        package.__path__ = [str(Path(__file__).parents[1])]
    elif module.startswith("ckgen_plugin_"):
        from ckgen.plugins import load_folder

        load_folder(Path(file).parent)
    from ckgen.errors import CkgenError

    backend, target, source = pickle.load(sys.stdin.buffer)
    result: bytes | str
    try:
        result = bytes(backend.compile(source, target))
    except Exception as error:
        result = str(error) if isinstance(error, CkgenError) else f"the compiler raised {error!r}"
    with reply:
        pickle.dump(result, reply)


if __name__ == "__main__":
    main()
