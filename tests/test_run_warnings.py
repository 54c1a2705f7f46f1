"""What a run says of itself: its warnings, and the digits of its scores."""

import pytest

import marl_runner
from marl_runner import evaluate, load_policy
from marl_runner.digits import digits
from strangers import CARTS, Alternate, Bandit, warned


def test_an_offset_that_took_the_length_for_fixed_is_warned_of(train, caplog):
    class Lengthen(marl_runner.Callback):
        def on_episode_end(self, trainer, episode):
            trainer.set_env_attr("length", 3)

    train("iql", Bandit, 200, {"wage": 1e4}, callbacks=[Lengthen()])
    assert sum("Episodes of 1 and of 3 steps" in text for text in warned(caplog)) == 1


def test_a_lesson_that_pays_more_is_not_taken_for_sampled_play(train, caplog):
    class Generous(marl_runner.Callback):
        def on_start(self, trainer):
            trainer.set_env_attr("prize", 5.0, evaluation=False)

    run = train("ippo", Bandit, 1000, callbacks=[Generous()])
    assert run.rows[-1]["train/return_mean"] > 2 * run.rows[-1]["eval/return_mean"] == 2
    assert not warned(caplog)


def test_a_run_without_rewards_says_so_once_even_if_it_is_resumed(train, caplog):
    marl_runner.resume(
        train("iql", Bandit, 400, {"prize": 0}, {"eval.every": 100}), steps=600, progress=False
    )
    before, during = warned(caplog)
    assert "Random play never earned" in before and "No reward has been seen" in during


def test_values_past_any_possible_return_are_warned_of(train, caplog):
    class Inflate(marl_runner.Callback):
        def on_start(self, trainer):
            trainer.policy.value.head[-1].bias.data += 50

    train("iql", Bandit, 1200, settings={"algo.lr": 1e-6, "eval.every": 100}, callbacks=[Inflate()])
    assert (
        sum("past any possible return" in text and "allow 0.00 to 1.00" in text for text in warned(caplog))
        == 1
    )


def test_chance_that_beats_greedy_play_is_warned_of_and_can_be_played(train, caplog):
    run = train("ippo", Alternate, 2000)
    assert ["no better than random" in warned(caplog)[0], "--sample" in warned(caplog)[1]] == [True, True]
    assert evaluate(run)["return_mean"] == 0 and evaluate(run, sample=True)["return_mean"] > 3
    team = load_policy(run, sample=True)
    assert {team.reset() or team.act(0) for _ in range(40)} == {0, 1}


def test_train_gives_the_warnings_of_check_env_that_still_apply(train, caplog):
    train("vdn", "pettingzoo:mpe2.simple_adversary_v3", 16)
    train("vdn", CARTS, 16, {"pay": 1000, "noise": 5000}, {"fit": False})
    starts = [text.split()[:3] for text in warned(caplog) if "first update" not in text]
    assert starts == [
        ["The", "rewards", "look"],
        ["Observations", "exceed", "100"],
        ["Rewards", "exceed", "100"],
    ]


@pytest.mark.parametrize(
    ("number", "text"),
    [
        (38.5, "38.50"),
        (0, "0.00"),
        (-3e-4, "-0.0003000"),
        (0.0567, "0.05670"),
        (2.5e-9, "2.5e-09"),
        (3e12, "3e+12"),
    ],
)
def test_small_scores_keep_their_digits(number, text):
    assert digits(number) == text
