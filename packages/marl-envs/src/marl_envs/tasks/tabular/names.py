"""Which names are tabular POMDPs. Asking imports none of them."""

PREFIX = "pomdp:"
GENERATORS = {
    "tiger": "classic:tiger",
    "heaven-hell": "classic:heaven_hell",
    "rock-sample": "classic:rock_sample",
    "top-plate": "touch:top_plate",
    "two-bumps-1d": "touch:two_bumps_1d",
    "two-bumps-2d": "touch:two_bumps_2d",
}
"""Where in this folder the function is that builds each built-in model."""


def is_pomdp(name: str) -> bool:
    return name in GENERATORS or name.startswith(PREFIX)
