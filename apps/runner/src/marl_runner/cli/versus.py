"""`marl versus`."""

import json as json_format
from collections.abc import Mapping
from typing import Annotated, Any

import tyro

import marl_runner
from marl_runner.cli.flags import Spec, output_to_standard_error, read_sampling
from marl_runner.cli.views import describe_return


def versus(
    players: Annotated[tuple[str, ...], tyro.conf.arg(metavar="DIR [DIR ...]", help_behavior_hint="")],
    /,
    episodes: int = 100,
    out: Annotated[str, tyro.conf.arg(metavar="FILE.png")] = "versus.png",
    env: Spec = None,
    seed: int = 0,
    best: bool = False,
    sample: bool = False,
    greedy: bool = False,
    json: bool = False,
) -> None:
    """Play runs against each other, and give the cross-play as a table and a picture.

    Args:
        players: Run folders or policy files, random, or PATH.py:FUNCTION. The first run's game is played.
        episodes: How many each pair plays.
        out: The picture to write or replace: a .png, .svg or .pdf file, or a folder.
        env: The environment again, if its file has moved.
        seed: Chooses the episodes.
        best: Play each run's best policy instead of its last.
        sample: Draw the actions as at the end of training.
        greedy: Take the likeliest actions, even of a mixed strategy.
        json: Print one JSON object.
    """
    drawing = read_sampling(sample, greedy)
    with output_to_standard_error():
        result = marl_runner.versus(
            players, episodes=episodes, out=out, env=env, seed=seed, best=best, sample=drawing
        )
    print(json_format.dumps(result) if json else _describe(result))


def _describe(result: Mapping[str, Any]) -> str:
    lines = []
    for title, table in result["tables"].items():
        cells, met = [["", *table["columns"]]], [own for row in table["scores"] for own in row if own]
        for name, row in zip(table["rows"], table["scores"], strict=True):
            cells.append([name, *(describe_return(own, met) if own else "-" for own in row)])
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines.append(f"Mean return of each row as {title}, against each column")
        lines += ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in cells] + [""]
    played = f"Each pair played {result['episodes']:,} episodes over all its seats."
    return "\n".join([*lines, f"{played} Picture: {result['picture']}"])
