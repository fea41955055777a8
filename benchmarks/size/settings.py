"""The settings among which validation rows choose, for each task and kind of network."""

from benchmarks.size.networks import Setting
from benchmarks.size.report import DROPOUT, FAME, NARROW

STEPS = {"mnist": 20_000, "fashion-mnist": 20_000, "cifar10": 16_000}

CANDIDATES = {
    "mnist": {
        FAME: [
            Setting(0.003, 0.05, 0.2, 0.3, 0.375),
            Setting(0.005, 0.2, 0.2, 0.15, 0.25),
            Setting(0.005, 0.1, 0.3, 0.15, 0.25),
            Setting(0.005, 0.1, 0.25, 0.25, 0.1875),
        ],
        DROPOUT: [
            Setting(0.003, 0.05, 0.2, 0.2),
            Setting(0.005, 0.2, 0.2, 0.1),
            Setting(0.008, 0.4, 0.2, 0.05),
        ],
        NARROW: [
            Setting(0.005, 0.05, 0.1, 0.1),
            Setting(0.01, 0.05, 0.2, 0),
            Setting(0.01, 0.1, 0.1, 0),
            Setting(0.01, 0.2, 0.1, 0),
        ],
    },
    "fashion-mnist": {
        FAME: [
            Setting(0.003, 0.05, 0.05, 0.3, 0.375),
            Setting(0.003, 0.2, 0, 0.15, 0.25),
        ],
        DROPOUT: [
            Setting(0.003, 0.05, 0.05, 0.2),
            Setting(0.003, 0.2, 0, 0.1),
        ],
        NARROW: [
            Setting(0.005, 0.05, 0, 0.1),
            Setting(0.01, 0.05, 0.05, 0),
            Setting(0.005, 0.1, 0, 0),
        ],
    },
    "cifar10": {
        FAME: [Setting(0.004, 0.1, 0, 0.15, 0.25), Setting(0.004, 0.1, 0, 0.3, 0.25)],
        DROPOUT: [
            Setting(0.004, 0.2, 0, 0.15),
            Setting(0.006, 0.4, 0, 0.1),
            Setting(0.004, 0.2, 0, 0.3),
        ],
        NARROW: [
            Setting(0.006, 0.1, 0, 0),
            Setting(0.006, 0.05, 0, 0.1),
            Setting(0.006, 0.1, 0, 0.2),
        ],
    },
}
