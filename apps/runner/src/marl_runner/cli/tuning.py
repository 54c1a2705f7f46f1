"""`marl tune`."""

from typing import Annotated

import tyro

import marl_runner
from marl_runner.cli.flags import Pairs, Spec, Steps, read_settings
from marl_runner.errors import UsageError
from marl_runner.settings.layers import flatten
from marl_runner.shell import quoted


def tune(
    config: Annotated[str | None, tyro.conf.arg(metavar="PRESET|FILE.toml")] = None,
    /,
    algo: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None,
    env: Spec = None,
    env_arg: Pairs = (),
    set: Pairs = (),
    steps: Steps = None,
    trials: int | None = None,
    range: Annotated[tuple[str, ...], tyro.conf.arg(metavar="KEY=LOW..HIGH|KEY=A,B,...")] = (),
    time_to: Annotated[float | None, tyro.conf.arg(metavar="SCORE")] = None,
    metric: Annotated[str | None, tyro.conf.arg(metavar="win_rate|hypervolume")] = None,
    confirm: int | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    ray_address: Annotated[str | None, tyro.conf.arg(metavar="ADDRESS")] = None,
    out: Annotated[str, tyro.conf.arg(metavar="DIR")] = "runs/tune",
) -> None:
    """Search for better settings, and write them to DIR/best.toml. Run it again to continue it.

    Args:
        config: The preset or the file of settings to start from. A file may hold the search, in [tune].
        algo: The algorithm, by name or as PATH.py:CLASS.
        env: The environment.
        env_arg: An argument of the environment.
        set: A setting of every run, which is then not searched.
        steps: Environment steps of each run.
        trials: The settings to try, those that it starts from included. By default 30.
        range: Values to search, in place of the algorithm's own ranges. Repeat it for other settings.
        time_to: Search for the least training time to this score, and not for the best final score.
        metric: What is scored, in place of the mean return or utility.
        confirm: The number of fresh seeds on which the winner must beat the start. By default 3.
        seed: That of the trials; by default 100. The later stages take those after it.
        jobs: Runs at a time. By default, one for each core.
        ray_address: Train on this running Ray cluster.
        out: The folder of the search.
    """
    if config is None and not (algo or env or env_arg or set or steps or trials or range or time_to):
        raise UsageError(
            "Say what to tune, as in `marl tune --algo ippo --env gym:Acrobot-v1 --steps 20000`."
        )
    if range and config is not None and ".." in config.partition("=")[2]:
        raise UsageError(f"Each range needs its own flag, as in --range {config}.")
    for text in range:
        if not (text.partition("=")[0].strip() and "=" in text):
            raise UsageError(f"--range {text!r} must have the form KEY=LOW..HIGH or KEY=VALUE,VALUE.")
    found = marl_runner.tune(
        config,
        settings=read_settings(env_arg, set, {"algo": algo, "env": env, "steps": steps, "seed": seed}),
        trials=trials,
        ranges=flatten(text.partition("=")[::2] for text in range) or None,
        time_to=time_to,
        metric=metric,
        confirm=confirm,
        out=out,
        jobs=jobs,
        ray_address=ray_address,
    )
    print(found["summary"])
    print(f"Train with `marl train {quoted(found['best'])}`. The report is {found['report']}")
