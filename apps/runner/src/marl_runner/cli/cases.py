"""What the experiment apps share: their flags, and the sweep that those ask for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import tyro

import marl_runner
from marl_runner.storage.folder import Run
from marl_runner.sweeps.plan import read_seeds

Seeds = Annotated[tuple[str, ...], tyro.conf.arg(metavar="1-5|1,2,...")]


@dataclass(frozen=True)
class Case:
    """The tuned preset of a pair, with a few changes. Figures that show the same case share its runs."""

    env: str
    algo: str
    changes: tuple[tuple[str, Any], ...] = ()
    title: str = ""
    """Names its run folders, if its settings are not to."""
    preset: str | None = None
    """The one to start from, in place of the pair's own."""

    @property
    def name(self) -> str:
        changes = (f"{key.rpartition('.')[2]}={value}" for key, value in self.changes)
        return self.title or "-".join([self.preset or Path(self.env).name, self.algo, *changes])

    @property
    def settings(self) -> dict[str, Any]:
        return {"algo": self.algo, "env": self.env, **dict(self.changes)}


Runs = Mapping[Case, list[Run]]


@dataclass(frozen=True)
class SweepFlags:
    out: Path
    """The folder for the runs, figures and tables."""
    seeds: Seeds = ("1-3",)
    """Each case has a run for each."""
    jobs: int | None = None
    """Runs to train at a time. By default, one for each core."""
    ray_address: str | None = None
    """Train on this running Ray cluster."""
    quick: bool = False
    """Only check that it all works: the first seed, for a few steps, in OUT/quick."""

    @property
    def folder(self) -> Path:
        return self.out / "quick" if self.quick else self.out

    def sweep(self, cases: Iterable[Case], if_quick: Mapping[str, Any]) -> Runs:
        """Finish the runs of all `cases`. The settings `if_quick` shorten them under --quick."""
        distinct, changes = list(dict.fromkeys(cases)), dict(if_quick) if self.quick else {}
        if not distinct:
            self.folder.mkdir(parents=True, exist_ok=True)
        runs: dict[Case, list[Run]] = {}
        for preset in dict.fromkeys(case.preset for case in distinct):
            own = [case for case in distinct if case.preset == preset]
            finished = marl_runner.sweep(
                preset,
                cases={case.name: case.settings | changes for case in own},
                seeds=read_seeds(self.seeds)[: 1 if self.quick else None],
                out=self.folder,
                jobs=self.jobs,
                ray_address=self.ray_address,
            )
            runs |= zip(own, finished.values(), strict=True)
        return runs


Flags = Annotated[SweepFlags, tyro.conf.arg(name="")]
