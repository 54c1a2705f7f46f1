"""The `marl` command."""

from collections.abc import Callable, Sequence

from marl_runner.cli import commands, exporting, reporting, solving, sweeping, tuning, versus, watching
from marl_runner.cli.running import run_command

__all__ = ["main"]

COMMANDS: dict[str, Callable[..., None]] = {
    "train": commands.train,
    "resume": commands.resume,
    "eval": commands.evaluate,
    "versus": versus.versus,
    "infer": commands.infer,
    "sweep": sweeping.sweep,
    "tune": tuning.tune,
    "report": reporting.report,
    "watch": watching.watch,
    "export": exporting.export,
    "list": commands.list_names,
    "check-env": commands.check_env,
    "solve": solving.solve,
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    return run_command("marl", "Multi-agent reinforcement learning.", COMMANDS, arguments)
