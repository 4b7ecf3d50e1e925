"""Makes a compiler's messages name the file and line of a user's template.

Jinja drops and repeats lines. So each line is marked with its origin before it is rendered, and the marks
then become `#line` directives. Shipped templates get none.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from jinja2.ext import Extension
from jinja2.lexer import TOKEN_DATA, Token, TokenStream

from ckgen.paths import TEMPLATES

_MARK = re.compile("\0([0-9]+) ([^\0]*)\0")
_GENERATED = '"kernel.hip"'  # The GPU compilers know the whole source by this name.


class MarkOrigins(Extension):
    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        """Marks go before a line's end, so the last line needs one too."""
        return source if source.endswith("\n") else source + "\n"

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        is_shipped = Path(str(stream.filename)).is_relative_to(TEMPLATES)
        quoted = json.dumps(stream.name, ensure_ascii=False)  # A folder would change the build's bytes.
        for token in stream:
            if is_shipped or token.type != TOKEN_DATA:
                yield token
                continue
            *lines, rest = token.value.split("\n")
            marked = (f"{line}\0{number} {quoted}\0\n" for number, line in enumerate(lines, token.lineno))
            yield Token(token.lineno, TOKEN_DATA, "".join(marked) + rest)


def has_marks(text: str) -> bool:
    return "\0" in text


def with_directives(text: str, lines_before: int) -> str:
    """A line with no mark keeps its number in the whole source, where `lines_before` precede this text."""
    lines: list[str] = []
    file, number = _GENERATED, 0  # This is where the compiler takes the next line to be.
    for line in text.split("\n"):
        mark = _MARK.search(line)
        if not (lines and lines[-1].endswith("\\")):  # A directive would cut a macro short.
            if mark and (mark[2], int(mark[1])) != (file, number):
                file = mark[2]
                number = int(mark[1])
                lines.append(f"#line {number} {file}")
            elif not mark and file != _GENERATED:
                file = _GENERATED
                lines.append(f"#line {lines_before + len(lines) + 2} {file}")
        lines.append(_MARK.sub("", line))
        number += 1
    return "\n".join(lines)
