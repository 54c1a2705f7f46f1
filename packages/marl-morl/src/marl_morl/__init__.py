"""Learners that serve every trade-off between several objectives, and the metrics of their fronts."""
