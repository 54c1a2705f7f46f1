"""From features to a distribution over the team's actions."""
