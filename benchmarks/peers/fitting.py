"""Times a GP peer in a subprocess, so that a timeout can interrupt compiled code."""

import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from benchmarks.data import Array, Split, standardise_split
from benchmarks.peers.environments import run_in_subprocess
from benchmarks.peers.gaussian_processes import Peer
from benchmarks.scoring import Scores, score_gaussian

DEFAULT_TIMEOUT = 150.0
# Below this size multithreading can slow a fit down, so both configurations are timed.
_MIN_THREADED_ROWS = 1500


@dataclass(frozen=True)
class PeerFit:
    """A peer's times and test predictions. After a timeout, both times equal the timeout."""

    peer: Peer
    fit_seconds: float
    total_seconds: float
    """Fitting and predicting together."""
    mean: Array | None = None
    variance: Array | None = None

    @property
    def timed_out(self) -> bool:
        return self.mean is None

    def compute_scores(self, split: Split) -> Scores:
        return score_gaussian(split.y_test, self.mean, self.variance)


def fit_peer(
    peer: Peer, split: Split, timeout: float = DEFAULT_TIMEOUT, single_threaded: bool = False
) -> PeerFit:
    """Fit `peer` within `timeout` seconds, and predict the test rows in the target's units."""
    call = partial(_fit_and_predict, peer, split, timeout)
    return run_in_subprocess(peer.package, call, single_threaded) or PeerFit(peer, timeout, timeout)


def find_fastest_fit(
    peers: Sequence[Peer], split: Split, timeout: float = DEFAULT_TIMEOUT
) -> PeerFit:
    """Fit each of `peers`, with the shortest time so far as the timeout."""
    fastest = PeerFit(peers[0], timeout, timeout)
    thread_modes = (True, False) if len(split.y) < _MIN_THREADED_ROWS else (False,)
    for peer, single_threaded in product(peers, thread_modes):
        fit = fit_peer(peer, split, fastest.fit_seconds, single_threaded)
        if not fit.timed_out:
            fastest = fit
    return fastest


def _fit_and_predict(peer: Peer, split: Split, timeout: float) -> PeerFit:
    scaled = standardise_split(split)
    offset, scale = (split.y.mean(), split.y.std()) if peer.is_gaussian else (0.0, 1.0)

    # A small warm-up fit keeps imports out of the timing.
    x = np.linspace(-1, 1, 20)
    y = np.sin(3 * x) + 0.1 * np.cos(40 * x)
    peer.fit(x[:, None], y if peer.is_gaussian else (np.cos(40 * x) > -y).astype(float))

    # SIGALRM has no handler, so it terminates the process even inside compiled code.
    signal.setitimer(signal.ITIMER_REAL, timeout)
    start = time.perf_counter()
    predict_moments = peer.fit(scaled.X, (split.y - offset) / scale)
    fit_seconds = time.perf_counter() - start
    signal.setitimer(signal.ITIMER_REAL, 0)

    mean, variance = predict_moments(scaled.X_test)
    total_seconds = time.perf_counter() - start
    return PeerFit(peer, fit_seconds, total_seconds, mean * scale + offset, variance * scale**2)
