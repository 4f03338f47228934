"""Runs each trial on both sides in turn, and takes the medians."""

import statistics
from collections import defaultdict
from collections.abc import Iterator

from coordinator.enrolment.serve import find_mosquitto
from coordinator.errors import RunError
from sparsefleet.bench import flower_side, our_side
from sparsefleet.bench.sandbox import Figures, Trial, run_trial
from sparsefleet.bench.table import Row
from sparsefleet.bench.work import Work

_EMPTY_ROUNDS = 3  # after a first, which also starts things
_JOINING_DEVICES = 3
_WHOLE_RUN_ROUNDS = 50

Medians = dict[str, float]


def whole_run_rows(work: Work, repeats: int) -> Iterator[Row]:
    ours, peer = _in_turn(our_side.our_whole_run, flower_side.flower_whole_run, work, repeats)
    size = f"{work.rounds} rounds of {work.cohort} among {len(work.devices)} devices"
    target = 3 if work.rounds >= _WHOLE_RUN_ROUNDS else None  # Ray's start would flatter us in a short one
    yield Row(f"a FedAvg run: {size}", " s", ours["seconds"], peer.get("seconds"), target)
    if peer:
        yield Row("of that, in torch's training loop, for each core", " s", None, peer["training"])
    yield Row("its final accuracy", "%", ours["accuracy"], peer.get("accuracy"), compared=False)


def empty_round_rows(work: Work) -> Iterator[Row]:
    work = work.among(len(work.devices), rounds=1 + _EMPTY_ROUNDS)
    ours, peer = _around(our_side.our_empty_rounds, flower_side.flower_empty_rounds, work)
    yield Row(
        f"a round with no training: {work.cohort} devices", " s", ours["seconds"], peer.get("seconds"), 5
    )
    yield Row("its weights, both ways", " MB", ours["megabytes"], peer.get("megabytes"), compared=False)


def device_rows(work: Work) -> Iterator[Row]:
    work = work.among(_JOINING_DEVICES, rounds=1)
    ours, peer = _around(our_side.our_devices, flower_side.flower_devices, work)
    yield Row("a device's peak memory", " MB", ours["megabytes"], peer.get("megabytes"), 3)
    yield Row("a device, from start to joined", " s", ours["seconds"], peer.get("seconds"), below=1)
    if _has_mosquitto():
        enrolled = _medians([run_trial(our_side.our_enrolled_devices, work)])
        yield Row("the same with a fleet's bundle, over TLS", " s", enrolled["seconds"], below=1)


def _in_turn(ours: Trial, peer: Trial, work: Work, repeats: int) -> tuple[Medians, Medians]:
    sides = [ours, peer] if work.flower_python else [ours]
    return _by_side(sides * repeats, ours, work)


def _around(ours: Trial, peer: Trial, work: Work) -> tuple[Medians, Medians]:
    """Flower takes long to start its nodes, so it does that once, and ours runs before and after."""
    return _by_side([ours, peer, ours] if work.flower_python else [ours], ours, work)


def _by_side(order: list[Trial], ours: Trial, work: Work) -> tuple[Medians, Medians]:
    taken = [(trial, run_trial(trial, work)) for trial in order]
    return (
        _medians([figures for trial, figures in taken if trial is ours]),
        _medians([figures for trial, figures in taken if trial is not ours]),
    )


def _medians(trials: list[Figures]) -> Medians:
    pooled: defaultdict[str, list[float]] = defaultdict(list)
    for figures in trials:
        for name, samples in figures.items():
            pooled[name] += samples
    return {name: statistics.median(samples) for name, samples in pooled.items()}


def _has_mosquitto() -> bool:
    try:
        return bool(find_mosquitto())
    except RunError:
        return False
