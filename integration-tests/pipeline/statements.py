"""Splits a script into statements, as `spark-sql` does before it hands them to Spark."""

import re

QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`"""
# A hint looks like a comment, but starts with a plus sign.
COMMENT = r"--[^\n]*|/\*(?!\+).*?\*/"
TOKEN = re.compile(f"{QUOTED}|(?P<comment>{COMMENT})|.", re.DOTALL)


def split(script: str) -> list[str]:
    """The statements of a script, without their comments."""
    statements = [""]
    for token in TOKEN.finditer(script):
        if token[0] == ";":
            statements.append("")
        else:
            statements[-1] += " " if token["comment"] else token[0]
    return [statement.strip() for statement in statements if statement.strip()]
