"""The graph agents on combat. Run `marl-graph-combat`."""
