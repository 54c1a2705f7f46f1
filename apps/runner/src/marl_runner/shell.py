"""Paths in the commands that messages suggest, written so that they can be pasted into a shell."""

import os
import re
import shlex
import sys


def quoted(path: str | os.PathLike[str]) -> str:
    """Return `path` as one argument of a command in this system's shell."""
    text = os.fspath(path)
    if sys.platform != "win32":
        return shlex.quote(text)
    if re.fullmatch(r"[\w.:\\/-]+", text):
        return text
    # cmd.exe knows only double quotes, which no file's name there can hold. Backslashes just before the
    # closing one would escape it, unless they are doubled.
    return '"' + re.sub(r"\\+$", r"\g<0>\g<0>", text) + '"'
