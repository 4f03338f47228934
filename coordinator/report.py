"""RUN/report.json, made from the run store alone."""

import hashlib
from collections.abc import Iterable, Mapping

import msgspec
import numpy as np

from coordinator.accounts import Accounts
from coordinator.errors import RunError
from coordinator.ledger import ITEMS, TERMS
from coordinator.recipe import Recipe
from coordinator.secure.record import SecureRecord, SecureTotals
from coordinator.store import Enrolment, Round, Store
from coordinator.strategies.scoring import Score, Scores
from learn import metrics
from learn.metrics import Accuracy
from replay.task import Task

FORMAT_VERSION = 1
FILE_NAME = "report.json"


class Term(msgspec.Struct):
    """In bytes. `sent` is measured; the others are at the formula's price for a value."""

    formula: int
    sent: int
    skipped: int
    covered: int  # by what was sent. With `skipped` it makes up `formula`, under any codec


class Bytes(msgspec.Struct, kw_only=True):
    formula: int
    weight_values: int
    weights_skipped: int
    wire: int
    formula_extended: int  # all terms, not the weights alone
    terms: dict[str, Term]
    items: dict[str, int]
    tls: int
    unknown_bound: int

    @classmethod
    def of(cls, accounts: Accounts) -> "Bytes":
        total = accounts.total()
        return cls(
            formula=total.formula["weight_values"],
            weight_values=total.items["weight_values"],
            weights_skipped=total.skipped["weight_values"],
            wire=total.wire,
            formula_extended=total.formula.total(),
            terms={
                term: Term(total.formula[term], total.items[term], total.skipped[term], total.sent[term])
                for term in TERMS
            },
            items={item: total.items[item] for item in ITEMS},
            tls=accounts.tls,
            unknown_bound=accounts.unknown_bound,
        )


class DeviceReport(msgspec.Struct, kw_only=True):
    cluster: int
    train_records: int
    test_records: int
    accuracy: float | None


class Report(msgspec.Struct, kw_only=True):
    format: int = FORMAT_VERSION
    run: str
    recipe_name: str
    data: str
    synthetic: bool
    scored_on: str
    accuracy: Accuracy | None  # None only if no device has test windows
    accuracy_before_fine_tuning: Accuracy | None
    accuracy_held_out: Accuracy | None
    accuracy_held_out_before_fine_tuning: Accuracy | None  # differs only with `shots`
    missing_devices: list[str]  # should have been scored, but did not answer
    flagged_devices: dict[str, str]  # whose answers were bounded or whose score may flatter, and why
    sparsity: float
    rounds_completed: int
    model_sha256: str
    bytes: Bytes
    secure: SecureTotals | None = None
    gradient_evaluations: int
    recipe: Recipe
    task: Task
    devices: dict[str, DeviceReport]
    rounds: list[Round]

    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self), indent=1).decode() + "\n"


def make_report(store: Store) -> Report:
    setup, scores = store.setup(), store.fact("scores", Scores)
    enrolled = store.fact("devices", dict[str, Enrolment])
    if scores is None or enrolled is None:
        raise RunError("this run has not finished: continue it with --resume")
    state, accounts = store.state(), Accounts(store)
    tested = [device for device in sorted(enrolled) if enrolled[device].test_records]
    # Under the pooled partition a device's training windows have moved, but they were trained on.
    pooled = setup.recipe.partition == "pooled" and (setup.task.test_percent > 0 or setup.recipe.validation)
    trained = [device for device in tested if pooled or enrolled[device].train_records]
    held_out = [device for device in tested if not (pooled or enrolled[device].train_records)]
    scored = trained or held_out  # some tasks test only on subjects who never trained
    dense = (store.fact("dense_kernel_size", int) or 0) * len(scores.final)
    nonzero = sum(
        state.models[state.cluster(device)].kernel_size - score.kernel_zeros
        for device, score in scores.final.items()
    )
    windows = "validation" if setup.recipe.validation else "test"
    return Report(
        run=setup.run,
        recipe_name=setup.recipe_name,
        data=setup.data,
        synthetic=setup.synthetic,
        scored_on=f"{windows} windows" if trained else "held-out subjects",
        accuracy=_summarise(scores.final, scored),
        accuracy_before_fine_tuning=_summarise(scores.shared, scored),
        accuracy_held_out=_summarise(scores.final, held_out),
        accuracy_held_out_before_fine_tuning=_summarise(scores.shared, held_out),
        missing_devices=[
            device
            for device in (tested if setup.recipe.rounds or setup.recipe.shots else trained)
            if device not in scores.final
        ],
        flagged_devices=store.fact("flagged", dict[str, str]) or {},
        sparsity=(dense - nonzero) / (dense or 1),
        rounds_completed=store.last_round() or 0,
        model_sha256=hashlib.sha256("".join(model.sha256 for model in state.models).encode()).hexdigest(),
        bytes=Bytes.of(accounts),
        secure=secure.totals if (secure := store.fact("secure", SecureRecord)) else None,
        gradient_evaluations=accounts.gradient_evaluations,
        recipe=setup.recipe,
        task=setup.task,
        devices={
            device: DeviceReport(
                cluster=state.cluster(device),
                train_records=enrolment.train_records,
                test_records=enrolment.test_records,
                accuracy=metrics.accuracy(np.array(scores.final[device].confusion))
                if enrolment.test_records and device in scores.final
                else None,
            )
            for device, enrolment in sorted(enrolled.items())
        },
        rounds=store.rounds(),
    )


def _summarise(scores: Mapping[str, Score], devices: Iterable[str]) -> Accuracy | None:
    confusions = [np.array(scores[device].confusion) for device in devices if device in scores]
    return metrics.summarise(confusions) if confusions else None
