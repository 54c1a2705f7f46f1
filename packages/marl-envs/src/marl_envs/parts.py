"""What a package that collects, stores or exports frames needs beyond `marl_envs` itself.

Importing it loads numpy. `marl_envs.lookup` has the questions about names and plug-ins, which need none.
"""

from marl_envs.frame_extras import BOOLEAN_FIELDS, COMMON_FIELDS, ENTITY_FIELDS
from marl_envs.frames import Frame, join_arrays
from marl_envs.tasks.matrix.common_knowledge import CommonKnowledgeMatrix

__all__ = [
    "BOOLEAN_FIELDS",
    "COMMON_FIELDS",
    "ENTITY_FIELDS",
    "CommonKnowledgeMatrix",
    "Frame",
    "join_arrays",
]
