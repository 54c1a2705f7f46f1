import numpy as np
import pytest

from marl_envs import EnvError, make_env

ARGS = {"maps": "3m, 3s_vs_5z,5m_vs_6m", "entities": True}
TEAMS = {(3, 3): "3m", (3, 5): "3s_vs_5z", (5, 6): "5m_vs_6m"}


def teams(frame):
    return list(zip(frame["entity.ally"].sum(1).tolist(), frame["entity.enemy"].sum(1).tolist(), strict=True))


def test_each_episode_draws_its_map_from_its_seed():
    drawn = teams(make_env("combat:mix", 300, args=ARGS).reset(range(300)))
    assert [drawn.count(team) for team in TEAMS] == pytest.approx([100] * 3, abs=25)
    assert teams(make_env("combat:mix", 2, args=ARGS).reset([299, 7])) == [drawn[299], drawn[7]]


@pytest.mark.parametrize("copy", range(6))
def test_a_battle_is_that_of_its_own_map_with_both_teams_padded(copy):
    mix, rng = make_env("combat:mix", 6, args=ARGS), np.random.default_rng(0)
    frame = mix.reset(range(6))
    n_allies, n_enemies = teams(frame)[copy]
    alone = make_env(f"combat:{TEAMS[n_allies, n_enemies]}", args={"entities": True})
    own, rows = alone.reset([copy]), np.r_[:n_allies, 5 : 5 + n_enemies]
    for _ in range(30):
        np.testing.assert_array_equal(frame["entity.features"][copy, rows], own["entity.features"][0])
        np.testing.assert_array_equal(
            frame["entity.visible"][copy][np.ix_(rows, rows)], own["entity.visible"][0]
        )
        np.testing.assert_array_equal(
            frame["action_mask"][copy, :, 5:], frame["entity.in_range"][copy, :5, 5:]
        )
        assert frame["entity.alive"][copy].sum() == own["entity.alive"].sum()
        assert frame["action_mask"][copy, n_allies:].sum() == 5 - n_allies
        assert mix.scripted_actions()[copy, :n_allies].tolist() == alone.scripted_actions()[0].tolist()
        actions = (frame["action_mask"] * rng.random((6, 5, 11)) * np.arange(1, 12)).argmax(-1)
        outcome, expected = mix.step(actions), alone.step(actions[None, copy, :n_allies])
        assert (outcome.reward[copy], outcome.terminated[copy]) == (
            expected.reward[0],
            expected.terminated[0],
        )
        frame, own = outcome.frame, expected.frame


@pytest.mark.parametrize(
    ("args", "message"), [({"maps": "3m,8n"}, "'8n'"), ({"two_sided": True}, "single map")]
)
def test_bad_arguments_are_refused(args, message):
    with pytest.raises(EnvError, match=message):
        make_env("combat:mix", args=args)
