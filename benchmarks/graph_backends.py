"""The time and memory of a relational layer's forward and backward pass, dense against DGL, on one thread.

Run it on Linux with marl-nets[dgl]. Each back end gets its own kind of graph, built beforehand.
"""

import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import tyro

from marl_nets import RelationalAttention, RelationalLayer, Units, from_dgl, to_dgl
from marl_nets.relational.optional import load_dgl

WIDTH, RELATIONS = 32, 4
LAYERS = {"attention": RelationalAttention, "relational": RelationalLayer}
BATTLES = [(3, 3, 256), (5, 5, 256), (10, 11, 64), (27, 30, 32)]  # Allies, enemies and graphs.
SPARSE_NODES = [50, 100, 200, 500, 1000, 2000]
BATCH_NODES = 2000


def battles(allies: int, enemies: int, count: int) -> Any:
    """Return a DGL batch of battles in which everyone is alive."""
    rows = (count, allies + enemies)
    ally, position = (torch.arange(rows[1]) < allies).expand(rows), 32 * torch.rand(*rows, 2)
    near, alive = torch.cdist(position, position) < 5, torch.ones(rows, dtype=torch.bool)
    return to_dgl(Units(torch.zeros(*rows, 1), position, ally, ~ally, alive, near, near).graph())


def sparse(nodes: int, degree: int, count: int) -> Any:
    """Return a DGL batch of random graphs with `degree` edges into each node, none of them parallel."""
    dgl, graphs = load_dgl(), []
    for _ in range(count):
        receivers = torch.arange(nodes).repeat_interleave(degree)
        senders = (receivers + torch.randperm(nodes)[:degree].repeat(nodes)) % nodes
        graph = dgl.graph((torch.randperm(nodes)[senders], receivers), num_nodes=nodes)
        graph.edata["relation"] = torch.randint(RELATIONS, (nodes * degree,))
        graph.ndata.update(type=torch.randint(2, (nodes,)), position=torch.rand(nodes, 2))
        graphs.append(graph)
    return dgl.batch(graphs)


def one_pass(kind: str, graph: Any, backend: str) -> Callable[[], None]:
    layer = LAYERS[kind](WIDTH, RELATIONS, n_types=2, position_size=2)
    if backend == "dense":
        graph = from_dgl(graph, RELATIONS)
    nodes = graph.mask.shape if backend == "dense" else [graph.num_nodes()]
    h = torch.randn(*nodes, WIDTH, requires_grad=True)
    return lambda: layer(graph, h).square().sum().backward()


def milliseconds(run: Callable[[], None]) -> float:
    """Return processor time, which other work on the machine disturbs least."""
    started = time.process_time()
    run()
    return 1000 * (time.process_time() - started)


def compare(name: str, graph: Any, rounds: int) -> None:
    cells = [name, f"{graph.num_edges():,}"]
    for kind in LAYERS:
        sides = [one_pass(kind, graph, backend) for backend in ("dense", "dgl")]
        times = [[milliseconds(run) for run in sides] for _ in range(1 + rounds)][1:]  # One to warm up.
        dense, dgl = (statistics.median(side) for side in zip(*times, strict=True))
        ratios = [a / b for a, b in times]
        cells += [
            f"{dense:.0f} / {dgl:.0f}",
            f"{statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})",
        ]
    print("|", " | ".join(cells), "|", flush=True)


def megabytes(kind: str, backend: str, nodes: int, degree: int) -> float:
    """Return how much one pass raises the peak resident memory. Call it in a fresh process."""
    one_pass(kind, sparse(10, 2, 1), backend)()  # This loads the kernels.
    run = one_pass(kind, sparse(nodes, degree, 1), backend)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    run()
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / 1e6


def main(rounds: int = 5, degree: int = 8, seed: int = 0) -> None:
    """Time `rounds` alternating passes per row; sparse graphs have `degree` edges into each node."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    load_dgl()
    # Memory comes first, while this process has no freed blocks that its children could reuse unseen.
    print("| Back end | Nodes | Edges | Attention, MB | Relational, MB |\n|---|---|---|---|---|", flush=True)
    cases = [("dense", nodes, degree) for nodes in (500, 1000, 2000)]
    cases += [("dgl", nodes, degree) for nodes in (1000, 2000, 4000, 8000)]
    cases += [("dgl", 2000, edges) for edges in (128, 256, 512)]
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for backend, nodes, edges in cases:
            peaks = [f"{pool.apply(megabytes, (kind, backend, nodes, edges)):.0f}" for kind in LAYERS]
            print(f"| {backend} | {nodes:,} | {nodes * edges:,} | {' | '.join(peaks)} |", flush=True)

    print("\n| Batch | Edges | Attention, dense / DGL ms | Ratio | Relational, dense / DGL ms | Ratio |")
    print("|---|---|---|---|---|---|")
    for allies, enemies, count in BATTLES:
        compare(f"{count} battles, {allies} against {enemies}", battles(allies, enemies, count), rounds)
    for nodes in SPARSE_NODES:
        count = BATCH_NODES // nodes
        compare(f"{count} x {nodes:,} nodes", sparse(nodes, degree, count), rounds)


if __name__ == "__main__":
    tyro.cli(main)
