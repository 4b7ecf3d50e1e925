"""The program that compiles one line with a hiprtc, and prints what went wrong.

Its arguments are the hiprtc, the comgr beside that, and the options. A process can load only one of each.
"""

import ctypes
import sys


def main() -> None:
    path, comgr, *options = sys.argv[1:]
    try:
        ctypes.CDLL(comgr)
        hiprtc = ctypes.CDLL(path)
    except OSError as error:
        sys.exit(str(error))
    program = ctypes.c_void_p()
    source = b'extern "C" __attribute__((global)) void trial() {}'
    hiprtc.hiprtcCreateProgram(ctypes.byref(program), source, b"trial.hip", 0, None, None)
    encoded = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    if hiprtc.hiprtcCompileProgram(program, len(options), encoded):
        size = ctypes.c_size_t()
        hiprtc.hiprtcGetProgramLogSize(program, ctypes.byref(size))
        log = ctypes.create_string_buffer(size.value + 1)
        hiprtc.hiprtcGetProgramLog(program, log)
        sys.exit(log.value.decode(errors="replace") or "it gives no reason")


if __name__ == "__main__":
    main()
