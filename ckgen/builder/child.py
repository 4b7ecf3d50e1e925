"""The program that compiles files: for each a pickle on stdin, and the code or a message on stdout.

Its arguments are the plug-in folders that the pickles need.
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
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        backend, target, source = pickle.load(sys.stdin.buffer)
        result: bytes | str
        try:
            result = bytes(backend.compile(source, target))
        except Exception as error:
            result = str(error) if isinstance(error, CkgenError) else f"the compiler raised {error!r}"
        pickle.dump(result, reply)
        reply.flush()


if __name__ == "__main__":
    main()
