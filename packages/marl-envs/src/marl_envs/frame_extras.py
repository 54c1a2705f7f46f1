"""The names and shapes of the two standard families of frame extras. Shapes leave out the copies' axis.

Common knowledge, for A agents, U actions and the P = A (A - 1) / 2 pairs i < j in lexicographic order:

    common.team       [Ft]            what the whole team commonly knows
    common.team_mask  [A, U] bool     the actions that the whole team knows to be legal; never empty
    common.pair       [P, C, Fp]      what a pair commonly knows. C is 1, or 2 if its lower and its higher
                                      member each hold their own, possibly noisy, copy
    common.known      [P, C] bool     the pair has common knowledge, by that copy
    common.pair_mask  [P, 2, U] bool  each member's actions that both know to be legal; never empty

Entities, for N things of which the first A are the agents:

    entity.features [N, F]    entity.position [N, 2]    entity.ally, entity.enemy, entity.alive [N] bool
    entity.visible, entity.in_range [N, N] bool
"""

Shapes = dict[str, tuple[int, ...]]

COMMON_FIELDS = tuple(f"common.{name}" for name in ("team", "team_mask", "pair", "known", "pair_mask"))
ENTITY_FIELDS = tuple(
    f"entity.{name}" for name in ("features", "position", "ally", "enemy", "alive", "visible", "in_range")
)
MASK_FIELDS = ("common.team_mask", "common.pair_mask")
BOOLEAN_FIELDS = (*MASK_FIELDS, "common.known", *ENTITY_FIELDS[2:])
BATTLE_ARGUMENTS = {"common": "common_knowledge", "entity": "entities"}
"""What switches each family on in combat:MAP and smac:MAP."""


def common_shapes(n_agents: int, n_actions: int, team_size: int, pair_size: int, views: int = 1) -> Shapes:
    """Return the shapes of the COMMON_FIELDS, where C is `views`."""
    pairs = n_agents * (n_agents - 1) // 2
    return {
        "common.team": (team_size,),
        "common.team_mask": (n_agents, n_actions),
        "common.pair": (pairs, views, pair_size),
        "common.known": (pairs, views),
        "common.pair_mask": (pairs, 2, n_actions),
    }


def entity_shapes(n: int, n_features: int) -> Shapes:
    """Return the shapes of the ENTITY_FIELDS."""
    return dict(zip(ENTITY_FIELDS, [(n, n_features), (n, 2), (n,), (n,), (n,), (n, n), (n, n)], strict=True))
