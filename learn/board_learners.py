"""Learners on ONNX Runtime. Those of one process share an engine for each graph."""

from functools import lru_cache

from learn.engine_learner import EngineLearner
from learn.graph import Graph
from learn.layout import Floats, Labels
from learn.learner import Learner
from learn.mask import Mask
from learn.onnx_engine import OnnxEngine

_engine = lru_cache(maxsize=4)(OnnxEngine)
release_engines = _engine.cache_clear


def board_learner(
    graph: Graph, windows: Floats, labels: Labels, mask: Mask, penalty: float, threads: int = 1
) -> Learner:
    return EngineLearner(_engine(graph, threads), windows, labels, mask, penalty)
