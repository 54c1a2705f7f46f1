"""The files, commands and Python example of docs/plugins.md."""

import re
from pathlib import Path

PAGE = (Path(__file__).parents[1] / "docs" / "plugins.md").read_text()
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
(EXAMPLE,) = [text for language, text in BLOCKS if language == "python" and not text.startswith("# ")]

COMMANDS = [
    (command.split(), printed)
    for language, text in BLOCKS
    if language == "sh"
    for command, _, printed in (line.partition("# ") for line in text.splitlines())
]
"""The words of each command, and its comment, which is something that it prints."""


def write_files(folder):
    """Write each block that begins with its file's name. A later block continues the file."""
    for _, text in BLOCKS:
        if named := re.match(r"# ([\w/-]+\.(?:py|toml))\b", text):
            path = folder / named[1]
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a") as file:
                file.write(text + "\n")
