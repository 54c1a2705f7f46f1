"""The reader of Cassandra's .pomdp format."""

from marl_envs.pomdp.reader.reading import read_pomdp
from marl_envs.pomdp.reader.tokens import PomdpFileError

__all__ = ["PomdpFileError", "read_pomdp"]
