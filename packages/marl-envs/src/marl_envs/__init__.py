"""Batched environments in which every task is a team with a vector reward. Needs no torch."""

from marl_envs.adapters.layout import TeamLayout
from marl_envs.checks import EnvReport, check_env
from marl_envs.errors import EnvCrash, EnvError, InexactRestore
from marl_envs.interface import EnvSpec, KnownFront, Outcome, TeamEnv, episode_seed
from marl_envs.parallel import parallel_env
from marl_envs.pomdp.catalog import pomdp_model
from marl_envs.pomdp.gym_env import POMDPEnv
from marl_envs.pomdp.model import POMDP
from marl_envs.pomdp.reader import read_pomdp
from marl_envs.pomdp.solver import solve_pomdp
from marl_envs.registry import list_tasks, make_env
from marl_envs.tasks.dialogue_solver import solve_dialogue

__all__ = [
    "POMDP",
    "EnvCrash",
    "EnvError",
    "EnvReport",
    "EnvSpec",
    "InexactRestore",
    "KnownFront",
    "Outcome",
    "POMDPEnv",
    "TeamEnv",
    "TeamLayout",
    "check_env",
    "episode_seed",
    "list_tasks",
    "make_env",
    "parallel_env",
    "pomdp_model",
    "read_pomdp",
    "solve_dialogue",
    "solve_pomdp",
]
