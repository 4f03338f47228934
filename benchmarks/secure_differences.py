"""How much of one device's update shows in differences of sums that secure aggregation does allow.

A plain run gives each update. For each round and device, this takes the sum over all devices, less the next
round's sum over all but that one, and prints the median cosine of that with the device's update.
"""

import argparse
import tempfile

import numpy as np

from sparsefleet import Query, State, Strategy, ask, simulate, tasks

UPDATES: list[np.ndarray] = []  # [device, weight], for each round


class Recording(Strategy):
    async def round(self, state: State, number: int) -> State:
        model, train = state.models[0], tasks.Train(self.recipe.in_round(number).training())
        trained = await ask(Query(train, [model], self.devices[: self.recipe.cohort], each=True))
        UPDATES.append(np.stack([own.vector - model.weights for own in trained.each.values()]))
        stays = number > self.recipe.options["moving"]  # as after a round that failed
        return State([model if stays else model.with_weights(trained.mean["value"])])


def cosines(guesses: np.ndarray, updates: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(guesses, axis=-1) * np.linalg.norm(updates, axis=-1)
    return (guesses * updates).sum(axis=-1) / lengths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="uci-har")
    parser.add_argument("--recipes", nargs="+", default=["default", "fedavg-mlp"])
    parser.add_argument("--devices", type=int, default=8)
    args, moving = parser.parse_args(), 15
    print(
        "| recipe | one sum | two sums, the model having moved | two sums from one model |\n"
        + "|---" * 4
        + "|"
    )
    for recipe in args.recipes:
        UPDATES.clear()
        settings = {
            "rounds": moving + 5,
            "cohort": args.devices,
            "options.moving": moving,
            "validation": True,
        }
        settings |= {"fine_tune_epochs": 0, "codec": "float32", "server_momentum": 0}
        with tempfile.TemporaryDirectory() as out:
            simulate(args.data, out, recipe=recipe, strategy=Recording, settings=settings, link="memory")
        updates = np.array(UPDATES, np.float64)
        sums = updates.sum(axis=1, keepdims=True)
        two = cosines(sums[:-1] - (sums[1:] - updates[1:]), updates[:-1])
        medians = map(np.median, (cosines(sums, updates), two[:moving], two[moving:]))
        print(f"| `{recipe}` |", " | ".join(f"{median:.2f}" for median in medians), "|")


if __name__ == "__main__":
    main()
