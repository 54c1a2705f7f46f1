"""The three stages of a search: trials on one seed, finals on two more, and a confirmation on fresh ones."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from marl_runner.errors import RunFailure, UsageError
from marl_runner.settings.layers import Layer
from marl_runner.settings.schema import Config
from marl_runner.settings.values import plain_settings
from marl_runner.storage.folder import RunFolder
from marl_runner.sweeps.cutoffs import Row
from marl_runner.sweeps.jobs import Job
from marl_runner.sweeps.pool import Pool, Say, gist
from marl_runner.tuning.blending import next_blend
from marl_runner.tuning.goal import FINALISTS, Goal, Result
from marl_runner.tuning.proposing import Tried, propose
from marl_runner.tuning.ranges import Ranges, with_values
from marl_runner.tuning.record import CONFIRMATION, FINALS, TRIALS, Record, run_name

FINAL_SEEDS = 2


@dataclass(frozen=True)
class Verdict:
    finals: dict[int, list[Result]]
    """The results of each finalist, on the seeds after that of the trials."""
    winner: int
    seeds: Sequence[int]
    """The fresh ones, on which the winner and the start have these results."""
    tuned: list[Result]
    untuned: list[Result]
    is_confirmed: bool


@dataclass(frozen=True)
class Search:
    start: Config
    ranges: Ranges
    goal: Goal
    record: Record
    score: Callable[[Row], float]
    say: Say

    @property
    def results(self) -> list[Result | None]:
        """Of each trial, or None if it has not ended."""
        names = (run_name(TRIALS, trial, self.start.seed) for trial in range(len(self.record.trials)))
        return [self.record.results.get(name) for name in names]

    @property
    def tried(self) -> Tried:
        merits = (self.goal.merit(result) if result else None for result in self.results)
        return list(zip(self.record.trials, merits, strict=True))

    def ranking(self) -> list[int]:
        """Return the trials from the best to the worst, once all have ended."""
        merits = [merit or () for _, merit in self.tried]
        return sorted(range(len(merits)), key=merits.__getitem__, reverse=True)

    def label(self, trial: int) -> str:
        return f"{trial}, a blend" if trial in self.record.blends else str(trial or "0, untuned")

    def settings_of(self, trial: int) -> Config:
        return with_values(self.start, self.record.trials[trial] if trial else {})

    def changes_of(self, trial: int) -> Layer:
        """Return the settings in which a trial differs from the start."""
        start, own = (plain_settings(self.settings_of(each).flat()) for each in (0, trial))
        return {key: own[key] for key in own if own[key] != start.get(key) and key not in ("auto", "given")}

    def run(self, pool: Pool, trials: int, fresh: int) -> Verdict:
        """Make what is missing of so many `trials`, and confirm the best on so many `fresh` seeds."""
        # The cause of a failure may have been mended since, such as a full disk.
        self.record.results = {name: own for name, own in self.record.results.items() if own.error is None}
        self._finish(pool, self._trials(trials))
        results, seed = [result or Result() for result in self.results], self.start.seed
        ranked = [trial for trial in self.ranking() if trial]
        # The last blend knows the most, and one unlucky run should not keep it from the finals.
        ranked = list(dict.fromkeys([*self.record.blends[-1:], *ranked]))
        if not (finalists := [trial for trial in ranked if results[trial].error is None][:FINALISTS]):
            raise RunFailure(
                "Every trial of other settings failed. The same command tries them again, and other "
                "ranges need another --out.\n"
                f"{self.record.folder / run_name(TRIALS, ranked[0], seed)}: {results[ranked[0]].error}"
            )
        seeds = range(seed + 1, seed + 1 + FINAL_SEEDS * (len(finalists) > 1))
        finals = self._repeat(pool, FINALS, finalists, seeds)
        winner = max(finals, key=lambda trial: self.goal.merit(*finals[trial]))
        seeds = range(seed + 1 + FINAL_SEEDS, seed + 1 + FINAL_SEEDS + fresh)
        tuned, untuned = self._repeat(pool, CONFIRMATION, [winner, 0], seeds).values()
        return Verdict(
            finals, winner, seeds, tuned, untuned, self.goal.merit(*tuned) > self.goal.merit(*untuned)
        )

    def _trials(self, count: int) -> Iterator[Job]:
        """Yield the trials that were cut short, and then new ones, each proposed from all known by then."""
        trials, seed = self.record.trials, self.start.seed
        for trial in range(max(count, len(trials))):
            if trial == len(trials):
                self._add_trial()
            yield from self._job(TRIALS, trial, seed, [own for own in self.results if own and trial])

    def _add_trial(self) -> None:
        if not (tried := self.tried):
            values = plain_settings({key: self.start.get(key) for key in self.ranges})
        elif (blend := next_blend(self.ranges, tried)) is not None:
            values = blend
            self.record.blends.append(len(tried))
        else:
            values = propose(self.ranges, tried, self.start.seed)
        self.record.trials.append(values)
        self.record.save()

    def _repeat(self, pool: Pool, stage: str, trials: list[int], seeds: range) -> dict[int, list[Result]]:
        self._finish(
            pool, (job for seed in seeds for own in trials for job in self._job(stage, own, seed, []))
        )
        return {own: [self.record.results[run_name(stage, own, seed)] for seed in seeds] for own in trials}

    def _job(self, stage: str, trial: int, seed: int, rivals: list[Result]) -> Iterator[Job]:
        """Yield that run, unless its result is known or can be had without training."""
        if (name := run_name(stage, trial, seed)) in self.record.results:
            return
        folder = RunFolder(self.record.folder / name)
        if folder.is_finished:
            return self._note(folder, None)
        own = {"seed": seed, "checkpoint.keep_replay": False} | self.goal.evaluation(self.start)
        try:
            config = self.settings_of(trial).changed(own)
        except UsageError as error:  # Each value is allowed, but not all of them together.
            return self._note(folder, str(error))
        cutoff = self.goal.cutoff(rivals, is_quiet=(stage, trial) != (TRIALS, 0))
        yield Job(folder, config, cutoff=cutoff)

    def _finish(self, pool: Pool, jobs: Iterator[Job]) -> None:
        for job, error in pool.finish(jobs):
            self._note(job.folder, error)

    def _note(self, folder: RunFolder, error: str | None) -> None:
        name = f"{folder.path.parent.name}/{folder.path.name}"
        result = Result(error=gist(error)) if error else self.goal.result_of(folder.read_run(), self.score)
        self.record.results[name] = result
        self.record.save()
        self.say(f"{name}: {self.goal.describe(result)}")
