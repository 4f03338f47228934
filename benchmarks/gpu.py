"""Times work on a GPU, on synthetic data: `python benchmarks/gpu.py`.

First a round's training of a whole fleet, batched, beside a loop that trains one device after another in
torch on the same GPU. Then the coordinator's own work, on the GPU and off it. The sides take turns, and
medians count.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector

from coordinator.accelerator import PROCESSOR, Accelerator, using
from coordinator.batched.accelerator import TorchAccelerator
from coordinator.recipe import Recipe
from coordinator.strategies.calibration import Calibration
from coordinator.strategies.linkage import SKETCH_SIZE, agglomerate
from coordinator.strategies.queries import Query
from coordinator.tally import Tally
from edge_client.memory import Memory
from edge_client.work import Worker
from export.host.compiler import compile_module
from export.host.models import build_module
from learn import seeds
from learn.layout import Floats
from learn.model import Model
from learn.regimen import Regimen
from replay.pool import Pool
from replay.sources import load_dataset
from replay.splits import Split, split
from wire.messages import Result
from wire.tasks import Train, Training

EPOCHS, BATCH, RATE = 3, 32, 1e-3


def network(name: str, fleet: Sequence[Split], width: int | None = None) -> tuple[torch.nn.Module, Model]:
    _, window, channels = fleet[0].train.x.shape
    module = build_module(name, window=window, channels=channels, classes=6, seed=0, width=width)
    return module, Model(*compile_module(module, window=window, channels=channels))


def batched(on: Accelerator, model: Model, fleet: Sequence[Split]) -> Callable[[], list[Floats]]:
    """Through the devices' task interface, with their windows in the host's memory."""
    workers = [Worker(windows, on.learner, lambda model: None, lambda run: model) for windows in fleet]
    task = Train(Training(EPOCHS, BATCH, "adam", RATE))

    def train(number: int) -> Floats:
        weights = workers[number].perform(task, [model], Memory(), seeds.generator(0, number)).vector
        assert weights is not None
        return weights

    return lambda: list(on.each(train, range(len(fleet))))


def looped(module: torch.nn.Module, fleet: Sequence[Split], device: str) -> Callable[[], list[Floats]]:
    """Eager torch, with all windows on the GPU already, fused Adam, and no waiting between steps."""
    module.to(device).train()
    start = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    on_device = partial(torch.tensor, device=device)
    data = [(on_device(one.train.x).transpose(1, 2).contiguous(), on_device(one.train.y)) for one in fleet]

    def train(x: torch.Tensor, y: torch.Tensor) -> Floats:
        module.load_state_dict(start)
        optimiser = torch.optim.Adam(module.parameters(), RATE, fused=True)
        for _ in range(EPOCHS):
            for chosen in torch.randperm(len(y), device=device).split(BATCH):
                optimiser.zero_grad()
                F.cross_entropy(module(x[chosen]), y[chosen]).backward()
                optimiser.step()
        return parameters_to_vector(module.parameters()).detach().cpu().numpy()

    return lambda: [train(x, y) for x, y in data]


def in_turns(sides: Sequence[Callable[[], object]], repeats: int) -> str:
    """Each side ends by fetching its result, so the clock needs no other waiting. A first turn warms up."""

    def seconds(side: Callable[[], object]) -> float:
        started = time.perf_counter()
        side()
        return time.perf_counter() - started

    turns = [[seconds(side) for side in sides] for _ in range(1 + repeats)][1:]
    ours, other = map(statistics.median, zip(*turns, strict=True))
    return f"{ours:.3f} | {other:.3f} | {other / ours:.1f}x |"


def coordinators_work(fleet: Sequence[Split]) -> dict[str, Callable[[Accelerator], object]]:
    random, recipe = seeds.generator(0), Recipe(calibration_records=512, calibration_steps=2)
    x, y = (np.concatenate([getattr(one.train, part) for one in fleet[:20]]) for part in "xy")
    paper, large = network("paper-cnn", fleet)[1], network("paper-cnn", fleet, 840)[1]
    trained = {str(number): paper.weights * random.uniform(0.9, 1.1) for number in range(10)}
    sketches = list(random.standard_normal((10_000, SKETCH_SIZE), np.float32))
    codec, names = recipe.coding.codec(), list(map(str, range(20)))
    answer = Result(vector=codec.encode_result(large.weights, large.kept_sizes), numbers=bytes(8))

    def centralized(on: Accelerator) -> object:
        learner = on.learner(paper.graph, x, y, paper.mask, 0)
        return learner.train(paper.weights, random, Regimen(EPOCHS, BATCH, "adam", RATE))

    def calibrate(on: Accelerator) -> object:
        pools = [Pool(x, y, np.ones(len(y), np.bool_))]
        return Calibration(pools, recipe, paper, dict.fromkeys(trained, 1)).centroid(paper, trained)

    def add_up(on: Accelerator) -> object:
        query = Query(Train(recipe.training()), [large], names, ("value", "square"))
        tally = Tally(query, dict.fromkeys(names, 1), 3, codec)
        for name in names:
            tally.add(name, answer)
        return tally.answers()

    return {
        f"centralized training, paper CNN, {len(y):,} windows": centralized,
        "calibration centroid, paper CNN, 10 devices, 512 windows": calibrate,
        "clustering 10,000 sketches": lambda on: agglomerate(sketches, 3),
        f"20 answers of {large.mask.size:,} weights summed, with squares": add_up,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", default="cuda", help="cpu only checks that this runs")
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    dataset = load_dataset("synthetic", devices=args.devices)
    fleet = [split(shard, dataset.task, "strict", 0) for shard in dataset.shards]
    gpu = TorchAccelerator(args.device, args.devices)

    print(f"| {args.devices:,} devices on {gpu.name} | batched, s | loop, s | ratio |\n|---|---|---|---|")
    for name in ("small-cnn", "paper-cnn"):
        module, model = network(name, fleet)
        sides = batched(gpu, model, fleet), looped(module, fleet, args.device)
        print(f"| {name} | {in_turns(sides, args.repeats)}", flush=True)

    def on(accelerator: Accelerator, work: Callable[[Accelerator], object]) -> None:
        with using(accelerator):
            work(accelerator)

    print("\n| work | GPU, s | processor, s | ratio |\n|---|---|---|---|")
    gpu = TorchAccelerator(args.device, 1)
    for name, work in coordinators_work(fleet).items():
        print(f"| {name} | {in_turns([partial(on, one, work) for one in (gpu, PROCESSOR)], args.repeats)}")


if __name__ == "__main__":
    main()
