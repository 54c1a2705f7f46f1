"""The tasks and sides that several parts share."""

OURS = {"side": "our_side"}
XUANCE = {"side": "xuance_side", "peer": "xuance"}
MORL = {"side": "morl_side", "peer": "morl-baselines"}

MPE2 = "pettingzoo:mpe2.simple_spread_v4"

# After 29 steps the discounted cost of time is below the reference point.
TREASURE = {
    "id": "deep-sea-treasure-v0",
    "gamma": 0.99,
    "reference": [0, -25],
    "divisions": 100,
    "horizon": 29,
}
# This is the coarsest grid on which optimal play finds all 64 fruits.
FRUIT = {"id": "fruit-tree-v0", "gamma": 0.99, "reference": [0] * 6, "divisions": 8, "horizon": 6}
