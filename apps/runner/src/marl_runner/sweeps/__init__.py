"""Many runs: which there are, and who trains them."""

from marl_runner.sweeps.running import sweep

__all__ = ["sweep"]
