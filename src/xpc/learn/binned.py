"""A circuit with leaves at the resolution of its codes, for formats that hold only tables."""

import numpy as np

from xpc._runtime.parallel import Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import drawn_rows
from xpc.learn.auto import EFFORTS, learn_auto
from xpc.learn.training import Training

_DRAWS = 100_000


def learn_binned(circuit: Circuit, is_ordered: np.ndarray, workers: Workers) -> Circuit:
    """Trees learned from the circuit's own draws: no finite circuit of tables equals a Gaussian."""
    training = Training(drawn_rows(circuit, _DRAWS, workers).coarse(), None, is_ordered)
    return learn_auto(training, None, EFFORTS["fast"], np.random.default_rng(0), workers)[0]
