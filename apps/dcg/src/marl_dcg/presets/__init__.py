"""The settings of the DCG paper, one file for each task."""
