"""The three families of graphs, with AgentsNet's parameters."""

import random
from itertools import combinations

import networkx as nx
from scipy.spatial import Delaunay


def _small_world(size: int, seed: int) -> nx.Graph:
    return nx.connected_watts_strogatz_graph(size, k=4, p=0.4, seed=seed)


def _scale_free(size: int, seed: int) -> nx.Graph:
    return nx.barabasi_albert_graph(size, m=2, seed=seed)


def _delaunay(size: int, seed: int) -> nx.Graph:
    dice = random.Random(seed)
    triangles = Delaunay([(dice.random(), dice.random()) for _ in range(size)]).simplices.tolist()
    return nx.Graph([edge for triangle in triangles for edge in combinations(triangle, 2)])


FAMILIES = {"small-world": _small_world, "scale-free": _scale_free, "delaunay": _delaunay}


def names(size: int) -> list[str]:
    return [f"node-{number:03}" for number in range(size)]


def graph_of(family: str, size: int, seed: int) -> nx.Graph:
    """The names are shuffled, since algorithms break ties by name and a generator numbers its hubs first."""
    shuffled = random.Random(f"names/{seed}").sample(names(size), size)
    return nx.relabel_nodes(FAMILIES[family](size, seed), dict(enumerate(shuffled)))
