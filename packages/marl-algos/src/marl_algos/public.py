"""Where the package's public names are defined."""

# ruff: noqa: F401
from marl_algos.core.interfaces import Algorithm, Decision, Learner, Needs, Policy, Task, Update
from marl_algos.core.saving import load_policy, save_policy
from marl_algos.methods.actor_critics import COMA, IAC, IPPO, MAPPO, CentralV
from marl_algos.methods.belief import BGN
from marl_algos.methods.cloning import BC
from marl_algos.methods.dcg import DCG, DCGS
from marl_algos.methods.ddpg import FACMAC, MADDPG, MATD3
from marl_algos.methods.graph_mixing import GraphHQMIX, GraphQMIX
from marl_algos.methods.happo import HAPPO
from marl_algos.methods.mackrl import CKJAL, JAL, MACKRL
from marl_algos.methods.mat import MAT
from marl_algos.methods.mixing import IQL, QMIX, VDN, ValueMixing
from marl_algos.methods.mmd import MMD
from marl_algos.methods.pqn import PQN
from marl_algos.methods.qplex import QPLEX
from marl_algos.methods.qtran import QTRAN
from marl_algos.methods.reinforce import GraphPG
from marl_algos.methods.sac import ISAC, MASAC
from marl_algos.methods.soft import GraphAC, GraphSharedAC
from marl_algos.methods.weighted_qmix import OWQMIX
from marl_algos.policies.decentralised import LoneAgent
