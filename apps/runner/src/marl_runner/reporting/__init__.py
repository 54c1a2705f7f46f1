"""Compare runs: one page, with its figures and tables as files."""

from marl_runner.reporting.writing import report

__all__ = ["report"]
