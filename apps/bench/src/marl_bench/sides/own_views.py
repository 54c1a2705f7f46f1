"""Play a graph policy on SMAX's flat observations, so that it can use nothing that they hide."""

import numpy as np

from marl_algos import Policy

Frame = dict[str, np.ndarray]

BLOCK, OWN, FIELD, STOP, ATTACK = 13, 10, 32, 4, 5
SIGHTS = np.array([9, 10, 10, 9, 8, 9], np.float32)
"""By unit type. An observation's offsets are shares of the observer's."""
MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0], [0, 0]], np.float32)


def own_view(agent: int, obs: np.ndarray, mask: np.ndarray, last_action: np.ndarray) -> Frame:
    """Return the frame that `agent` builds from its `obs` [E, size], `mask` [E, U] and `last_action` [E].

    Whatever it does not see is left out, as if it were dead.
    """
    own, blocks = obs[:, -OWN:], obs[:, :-OWN].reshape(len(obs), -1, BLOCK)
    copies, n_units = len(obs), blocks.shape[1] + 1
    n_allies = n_units - (mask.shape[1] - ATTACK)
    places = own[:, None, 1:3] + blocks[..., 1:3] * (own[:, 4:] @ SIGHTS)[:, None, None] / FIELD
    others = [blocks[..., :1], places, blocks[..., 6:], blocks[..., 3:5], blocks[..., 5:6] > 0]
    itself = [own, MOVES[last_action.clip(max=STOP)], last_action[:, None] >= ATTACK]
    features = np.insert(np.concatenate(others, -1), agent, np.concatenate(itself, -1), 1)
    seen = features[..., 0] > 0
    features *= seen[..., None]

    visible, in_range = np.zeros((2, copies, n_units, n_units), bool)
    visible[:, agent], in_range[:, agent, n_allies:] = seen, mask[:, ATTACK:]
    masks = np.zeros((copies, n_allies, mask.shape[1]), bool)
    masks[..., STOP], masks[:, agent] = True, mask
    is_ally = np.tile(np.arange(n_units) < n_allies, (copies, 1))
    entities = {
        "features": features,
        "position": features[..., 1:3] * FIELD,
        "ally": is_ally,
        "enemy": ~is_ally,
    }
    entities |= {"alive": seen, "visible": visible, "in_range": in_range}
    return {"action_mask": masks, "alive": seen[:, :n_allies]} | {
        f"entity.{k}": v for k, v in entities.items()
    }


class SeparateAgents:
    """Asks a graph `policy` once for each agent, with that agent's `own_view` and memory."""

    def __init__(self, policy: Policy, copies: int, n_agents: int) -> None:
        self._policy, self._last_actions = policy, np.full((copies, n_agents), STOP)
        self._memories: dict[int, dict] = {}

    def act(self, frame: Frame) -> np.ndarray:
        """Return the actions [E, A] for the "obs", "action_mask" and "first" of a `frame`."""
        for agent, last in enumerate(self._last_actions.T):
            view = own_view(agent, frame["obs"][:, agent], frame["action_mask"][:, agent], last)
            decision = self._policy.act(view | {"first": frame["first"]}, self._memories.get(agent))
            last[:], self._memories[agent] = np.asarray(decision.actions)[:, agent], decision.memory
        return self._last_actions.copy()
