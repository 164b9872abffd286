"""More loop programs, from numerical analysis, statistics and image processing."""

import math

import numpy as np

from benchmarks.loop_programs import given, side


@given(lambda rng, n: (rng.random((side(n, 2), 12)),))
def distance_matrix(points):
    n = len(points)
    out = np.zeros((n, n))
    for i in range(n):
        for j in range(n):
            total = 0.0
            for k in range(points.shape[1]):
                total += (points[i, k] - points[j, k]) ** 2
            out[i, j] = np.sqrt(total)
    return out


@given(lambda rng, n: (rng.random((side(n / 2, 3),) * 3), 4))
def diffusion_3d(u, steps):
    nx, ny, nz = u.shape
    for _ in range(steps):
        old = u.copy()
        for i in range(1, nx - 1):
            for j in range(1, ny - 1):
                for k in range(1, nz - 1):
                    around = old[i - 1, j, k] + old[i + 1, j, k] + old[i, j - 1, k]
                    around += old[i, j + 1, k] + old[i, j, k - 1] + old[i, j, k + 1]
                    u[i, j, k] += 0.1 * (around - 6 * old[i, j, k])
    return u


@given(lambda rng, n: (rng.standard_normal(12), rng.uniform(-1, 1, n // 4)))
def chebyshev_series(coefficients, xs):
    values = np.empty_like(xs)
    for i in range(len(xs)):
        b1 = b2 = 0.0
        for k in range(len(coefficients) - 1, 0, -1):
            b1, b2 = 2 * xs[i] * b1 - b2 + coefficients[k], b1
        values[i] = xs[i] * b1 - b2 + coefficients[0]
    return values


@given(lambda rng, n: (rng.uniform(50, 150, n // 5000 + 3), 200))
def binomial_options(strikes, steps):
    prices = np.zeros(len(strikes))
    for i in range(len(strikes)):
        worth = np.zeros(steps + 1)
        for j in range(steps + 1):
            worth[j] = max(100 * 1.01 ** (2.0 * j - steps) - strikes[i], 0.0)
        for level in range(steps, 0, -1):
            for j in range(level):
                worth[j] = 0.499 * (worth[j] + worth[j + 1])
        prices[i] = worth[0]
    return prices


@given(lambda rng, n: (rng.random((side(2 * n, 2), side(2 * n, 2))),))
def max_pooling(image):
    out = np.empty((image.shape[0] // 3, image.shape[1] // 3))
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = image[3 * i : 3 * i + 3, 3 * j : 3 * j + 3].max()
    return out


@given(lambda rng, n: (rng.standard_normal((n // 40, 8)), rng.integers(0, 2, n // 40) / 1, 10))
def logistic_regression(features, labels, epochs):
    weights = np.zeros(features.shape[1])
    for _ in range(epochs):
        slope = np.zeros_like(weights)
        for i in range(len(labels)):
            score = 0.0
            for k in range(len(weights)):
                score += weights[k] * features[i, k]
            slope += (1 / (1 + np.exp(-score)) - labels[i]) * features[i]
        weights -= slope / len(labels)
    return weights


@given(lambda rng, n: (rng.standard_normal(n),))
def running_variance(x):
    mean = spread = 0.0
    for i in range(len(x)):
        gap = x[i] - mean
        mean += gap / (i + 1)
        spread += gap * (x[i] - mean)
    return spread / len(x)


@given(lambda rng, n: (rng.random((side(n, 2), side(n, 2))),))
def local_peaks(field):
    count = 0
    for i in range(1, field.shape[0] - 1):
        for j in range(1, field.shape[1] - 1):
            here = field[i, j]
            if here > field[i - 1, j] and here > field[i + 1, j] and here > field[i, j - 1]:
                count += 1
    return count


@given(lambda rng, n: (np.array([0.0, 2.0]), n))
def simpson_rule(ends, intervals):
    width, total = (ends[1] - ends[0]) / intervals, 0.0
    for i in range(intervals):
        left = ends[0] + i * width
        middle, right = left + width / 2, left + width
        total += math.exp(-left * left) + 4 * math.exp(-(middle**2)) + math.exp(-right * right)
    return total * width / 6


@given(lambda rng, n: (rng.random(n // 10), rng.integers(0, n // 10, (n // 10, 6)), 3))
def mesh_smoothing(values, neighbours, sweeps):
    for _ in range(sweeps):
        new = np.empty_like(values)
        for node in range(len(values)):
            total = 0.0
            for k in range(neighbours.shape[1]):
                total += values[neighbours[node, k]]
            new[node] = 0.5 * values[node] + total / 12
        values = new
    return values
