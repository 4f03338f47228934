"""A run's first model and its devices' windows, for working out its rounds without the coordinator."""

import numpy as np

from learn import seeds
from learn.engine_learner import EngineLearner
from learn.onnx_engine import OnnxEngine
from replay.sources import load_dataset
from replay.splits import split
from sparsefleet.starting_model import new_model
from tests.support.runs import state_of


class ByHand:
    def __init__(self, report, folder):
        self.recipe, self.state = report.recipe, state_of(folder)
        self.first = new_model(self.recipe, report.task)
        self.engine, self.scaler = OnnxEngine(self.first.graph), self.state.models[0].scaler
        self.dataset = load_dataset("synthetic", devices=len(report.devices), seed=self.recipe.seed)
        self.windows = {}
        for shard in self.dataset.shards:
            train = split(shard, report.task, "strict", self.recipe.seed).train
            self.windows[shard.name] = self.scaler.for_device(train.x).apply(train.x), train.y
        total = sum(len(y) for _, y in self.windows.values())
        self.shares = {device: len(y) / total for device, (_, y) in self.windows.items()}

    def learner(self, x, y):
        return EngineLearner(self.engine, x, y, self.first.mask, self.recipe.penalty)

    def mean(self, of_device):
        return sum(share * of_device(device) for device, share in self.shares.items())

    def loss(self, weights):
        return self.mean(lambda device: self.learner(*self.windows[device]).loss(np.float32(weights)))

    def gradient(self, weights):
        return self.mean(lambda device: self.learner(*self.windows[device]).gradient(np.float32(weights)))

    def sgd(self, device, start, number, query=0, extra=lambda weights: 0):
        """The trained weights and the number of steps. `extra` is added to each gradient."""
        recipe, (x, y), weights, steps = self.recipe, self.windows[device], np.float64(start), 0
        random = seeds.generator(recipe.seed, number, query, device)
        for _ in range(recipe.epochs):
            order = random.permutation(len(y))
            for batch in np.split(order, range(recipe.batch, len(y), recipe.batch)):
                gradient = self.engine.loss_and_grad(np.float32(weights), x[batch], y[batch], None)[1]
                weights = weights - recipe.learning_rate * (
                    gradient + recipe.penalty * weights + extra(weights)
                )
                steps += 1
        return weights, steps
