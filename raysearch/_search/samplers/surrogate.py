"""A Gaussian process small enough to be fitted afresh for every proposal.

Equation numbers are those of Rasmussen and Williams, Gaussian Processes for Machine Learning.
"""

import math

import numpy as np
from scipy.linalg import lapack
from scipy.special import ndtr

_LENGTH_PER_ROOT_COLUMN = 0.18
_FITTING_STEPS = (0.5, 0.4, 0.3)
_METRIC_NOISE, _METRIC_STRETCH = 0.02, 3.0


def expected_improvement(
    x: np.ndarray, y: np.ndarray, noise: np.ndarray, rivals: np.ndarray, candidates: np.ndarray
) -> np.ndarray:
    """Return how far each candidate should exceed the best estimate among the rows `rivals`.

    `y` is centred, and `noise` is a share of its variance.
    """
    mean, spread, fitted = _posterior(x, y, noise, candidates)
    best = fitted[rivals].max(initial=0)
    u = (mean - best) / spread
    return spread * (u * ndtr(u) + np.exp(-u * u / 2) / math.sqrt(2 * math.pi))


def predict(
    x: np.ndarray, y: np.ndarray, noise: np.ndarray, candidates: np.ndarray, stretch: float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation at each candidate. `y` must not be constant."""
    mean, spread, _ = _posterior(x, y - y.mean(), noise, candidates, stretch)
    return mean + y.mean(), spread


def predict_metric(
    x: np.ndarray, y: np.ndarray, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Predict a metric such as latency, which is smoother and less noisy than a trial's rank."""
    return predict(x, y, np.full(len(y), _METRIC_NOISE), candidates, _METRIC_STRETCH)


def _posterior(
    x: np.ndarray, y: np.ndarray, noise: np.ndarray, candidates: np.ndarray, stretch: float = 1
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation at the candidates, and the mean at `x`."""
    lengths = _fit_lengths(x, y, noise, stretch)
    x, candidates = x / lengths, candidates / lengths
    kernel = _matern(x, x)[0]
    whiten = _whitener(kernel, noise)
    z, v = whiten @ y, _matern(candidates, x)[0] @ whiten.T
    spread = np.sqrt(np.maximum(1 - (v * v).sum(1), 1e-9) * (z @ z) / len(z))
    return v @ z, spread, kernel @ (whiten.T @ z)


def _fit_lengths(x: np.ndarray, y: np.ndarray, noise: np.ndarray, stretch: float = 1) -> np.ndarray:
    """Fit the length scales by a few bounded steps up the marginal likelihood (5.9).

    That tells the parameters that matter from the rest. A full fit would trust so few points more
    than they deserve. The prior is log-normal, and `stretch` multiplies its median.
    """
    prior = math.log(stretch * _LENGTH_PER_ROOT_COLUMN * math.sqrt(x.shape[1]))
    logs = np.full(x.shape[1], prior)
    for size in _FITTING_STEPS:
        scaled = x / np.exp(logs)
        kernel, slope = _matern(scaled, scaled)
        whiten = _whitener(kernel, noise)
        inverse = whiten.T @ whiten
        alpha = inverse @ y
        pull = (np.outer(alpha, alpha) * len(y) / (y @ alpha) - inverse) * slope
        gradient = pull.sum(1) @ scaled**2 - ((pull @ scaled) * scaled).sum(0) - (logs - prior)
        logs += size * gradient / (np.abs(gradient) + 1)
    return np.exp(logs)


def squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.maximum((a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T, 0)


def _matern(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Matern 3/2 kernel (4.17), and minus twice its slope in the squared distance."""
    r = np.sqrt(3 * squared_distances(a, b))
    decay = np.exp(-r)
    return (1 + r) * decay, 3 * decay


def _whitener(kernel: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return the inverse of the Cholesky factor."""
    factor, _ = lapack.dpotrf(kernel + np.diag(noise), lower=True)
    return lapack.dtrtri(factor, lower=True)[0]
