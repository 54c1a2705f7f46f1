import pytest

from marl_morl import DialogueDriver, Envelope


def test_a_dialogue_refuses_rows_of_preferences_before_it_starts(make_task):
    driver = DialogueDriver(Envelope(hidden=(), head_hidden=(8,)).make_policy(make_task(n_agents=1)))
    with pytest.raises(ValueError, match="Pass one list of 2 weights"):
        driver.begin([[0.5, 0.5]], training=False)
