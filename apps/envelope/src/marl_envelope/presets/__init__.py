"""The settings of the Envelope paper, one file for each task."""
