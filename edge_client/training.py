"""Local training, as a task's settings describe it."""

from learn.personal import personal_regimen
from learn.regimen import Regimen
from wire.tasks import Training


def regimen_of(training: Training, records: int) -> Regimen:
    epochs, rate, augment = training.epochs, training.rate, training.augment
    if training.personal:
        return personal_regimen(records, epochs=epochs, rate=rate, augment=augment)
    return Regimen(
        epochs,
        training.batch,
        training.optimiser,
        rate,
        training.proximal,
        balance=training.balance,
        augment=augment,
    )
