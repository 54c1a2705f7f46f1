"""The design of the research code cu-rie/sc2rl, at two sizes, and the comparison of groupings."""
