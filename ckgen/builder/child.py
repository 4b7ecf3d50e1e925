"""The program that compiles one file: a pickle on stdin, and the code or a message on stdout.

Its arguments are the plug-in folders that the pickle needs.
"""

import os
import pickle
import sys
from pathlib import Path

from ckgen.errors import CkgenError
from ckgen.plugins import load_folder


def main() -> None:
    reply = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a compiler prints must not reach the reply
    for folder in sys.argv[1:]:
        load_folder(Path(folder))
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
