"""Buffers of named numpy arrays. They store each observation once and know nothing of its meaning.

A *frame* is what is seen at one moment, and a *step* is what leads from one frame to the next. Both are
dictionaries of arrays with one row per environment. A sample puts time first: frames are
[T + 1, B, ...], steps are [T, B, ...], and "valid" [T, B] is False on padding.
"""

from marl_buffers.episodes import EpisodeReplay
from marl_buffers.history import HistoryReplay
from marl_buffers.prioritised import PrioritisedReplay
from marl_buffers.rollouts import RolloutBuffer
from marl_buffers.sequences import SequenceReplay, TransitionReplay

__all__ = [
    "EpisodeReplay",
    "HistoryReplay",
    "PrioritisedReplay",
    "RolloutBuffer",
    "SequenceReplay",
    "TransitionReplay",
]
