"""Torch modules for teams. Agents are the second-last axis, and features or actions the last."""

from marl_nets.coordination import CoordinationGraph
from marl_nets.encoders import Encoder
from marl_nets.graphs import make_edges
from marl_nets.images import ImageEncoder
from marl_nets.layers import MLP
from marl_nets.mixers import QMixer, StateBias, VDNMixer
from marl_nets.normalisers import RunningNorm

__all__ = [
    "MLP",
    "CoordinationGraph",
    "Encoder",
    "ImageEncoder",
    "QMixer",
    "RunningNorm",
    "StateBias",
    "VDNMixer",
    "make_edges",
]
