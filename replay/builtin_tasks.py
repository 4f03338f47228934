"""The tasks of the built-in data sets. Labels are in the order of the publishers' class numbers."""

from msgspec.structs import replace

from replay.task import Task


def _axes(*sensors: str) -> tuple[str, ...]:
    return tuple(f"{sensor}_{axis}" for sensor in sensors for axis in "xyz")


def _subjects(*numbers: int) -> tuple[str, ...]:
    return tuple(f"s{number:02}" for number in numbers)


UCI_HAR = Task(
    name="uci-har",
    channels=_axes("body_acc", "body_gyro", "total_acc"),
    units=("g",) * 3 + ("rad/s",) * 3 + ("g",) * 3,
    rate_hz=50.0,
    window=128,
    step=64,
    labels=("WALKING", "WALKING_UPSTAIRS", "WALKING_DOWNSTAIRS", "SITTING", "STANDING", "LAYING"),
)

# What a plain IMU gives: acceleration with gravity, and rotation, named and scaled as `data import` does.
UCI_HAR_IMU = replace(
    UCI_HAR, name="uci-har-imu", channels=_axes("acc", "gyro"), units=("m/s^2",) * 3 + ("rad/s",) * 3
)

UCI_HAR_FEATURES = Task(
    name="uci-har-features",
    channels=tuple(f"f{number:03}" for number in range(1, 562)),  # the publisher's names repeat
    units=("",) * 561,
    rate_hz=0.0,
    window=1,
    step=1,
    labels=UCI_HAR.labels,
    test_percent=0,
    record_overlap=1,  # each record describes a window that shares half its samples with the next
    test_subjects=_subjects(2, 4, 9, 10, 12, 13, 18, 20, 24),
    calibration_subjects=_subjects(25, 26, 27),
    unused_subjects=_subjects(28, 29, 30),
)

WISDM = Task(
    name="wisdm",
    channels=_axes("acc"),
    units=("m/s^2",) * 3,
    rate_hz=20.0,
    window=200,
    step=100,
    labels=("Walking", "Jogging", "Upstairs", "Downstairs", "Sitting", "Standing"),
    paper_ignores_gaps=True,
)

GAS = Task(
    name="gas",
    channels=tuple(f"sensor{sensor:02}_f{feature}" for sensor in range(1, 17) for feature in range(1, 9)),
    units=("",) * 128,
    rate_hz=0.0,
    window=1,
    step=1,
    labels=("Ethanol", "Ethylene", "Ammonia", "Acetaldehyde", "Acetone", "Toluene"),
    calibration_percent=10,
    unused_percent=10,
    shuffle=True,
)

GAS_FUTURE = replace(GAS, name="gas-future", test_percent=0, test_subjects=("b09", "b10"))

SYNTHETIC = replace(WISDM, name="synthetic", window=64, step=32, paper_ignores_gaps=False)

SUPPORT_SHIFT = Task(
    name="support-shift",
    channels=tuple(f"x{number}" for number in range(1, 7)),
    units=("",) * 6,
    rate_hz=0.0,
    window=1,
    step=1,
    labels=("A", "B", "C"),
    test_percent=40,
    calibration_percent=10,
    unused_percent=10,
)

BUILTIN_TASKS = {
    task.name: task
    for task in (UCI_HAR, UCI_HAR_IMU, WISDM, SYNTHETIC, UCI_HAR_FEATURES, GAS, GAS_FUTURE, SUPPORT_SHIFT)
}
