"""Policies, which act, and learners, which update them. They work in any training loop.

An algorithm is a frozen dataclass of settings that builds both:

    algorithm = DCG(rank=1)
    policy = algorithm.make_policy(env.spec, seed=0)
    learner = algorithm.make_learner(policy)
"""

from marl_algos.actor_critic.algorithms import CKJAL, COMA, IAC, IPPO, JAL, MACKRL, MAPPO, CentralV
from marl_algos.actor_critic.decentralised import LoneAgent
from marl_algos.actor_critic.reinforce import GraphPG
from marl_algos.belief.cloning import BC
from marl_algos.belief.grounded import BGN
from marl_algos.interfaces import Algorithm, Decision, Learner, Needs, Policy, Task, Update
from marl_algos.q.algorithms import DCG, DCGS, IQL, QMIX, VDN, ValueMixing
from marl_algos.q.graph import GraphHQMIX, GraphQMIX
from marl_algos.q.soft import GraphAC, GraphSharedAC
from marl_algos.saving import load_policy, save_policy

__all__ = [
    "BC",
    "BGN",
    "CKJAL",
    "COMA",
    "DCG",
    "DCGS",
    "IAC",
    "IPPO",
    "IQL",
    "JAL",
    "MACKRL",
    "MAPPO",
    "QMIX",
    "VDN",
    "Algorithm",
    "CentralV",
    "Decision",
    "GraphAC",
    "GraphHQMIX",
    "GraphPG",
    "GraphQMIX",
    "GraphSharedAC",
    "Learner",
    "LoneAgent",
    "Needs",
    "Policy",
    "Task",
    "Update",
    "ValueMixing",
    "load_policy",
    "save_policy",
]
