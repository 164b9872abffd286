"""Programs that were written after the compiler had been tuned on the others."""

import math

import numpy as np

from benchmarks.loop_programs import given, side


@given(lambda rng, n: (rng.random((side(n / 2, 2), side(n / 2, 2))),))
def sobel(image):
    edges = np.zeros_like(image)
    for i in range(1, image.shape[0] - 1):
        for j in range(1, image.shape[1] - 1):
            across = image[i - 1, j + 1] + 2 * image[i, j + 1] + image[i + 1, j + 1]
            across -= image[i - 1, j - 1] + 2 * image[i, j - 1] + image[i + 1, j - 1]
            down = image[i + 1, j - 1] + 2 * image[i + 1, j] + image[i + 1, j + 1]
            down -= image[i - 1, j - 1] + 2 * image[i - 1, j] + image[i - 1, j + 1]
            edges[i, j] = math.sqrt(across * across + down * down)
    return edges


@given(lambda rng, n: (rng.standard_normal((n // 500 + 2, 60)),))
def covariance(samples):
    count, width = samples.shape
    out = np.zeros((width, width))
    for row in range(count):
        for i in range(width):
            for j in range(width):
                out[i, j] += samples[row, i] * samples[row, j]
    return out / count


@given(lambda rng, n: (rng.standard_normal(n // 10), rng.standard_normal(32)))
def fir_filter(x, taps):
    y = np.zeros(len(x) - len(taps) + 1)
    for i in range(len(y)):
        for k in range(len(taps)):
            y[i] += taps[k] * x[i + len(taps) - 1 - k]
    return y


@given(lambda rng, n: (rng.uniform(0.1, 3, n // 500), 400))
def pendulums(angles, steps):
    final = np.empty_like(angles)
    for i in range(len(angles)):
        angle, speed = angles[i], 0.0
        for _ in range(steps):
            speed -= 0.01 * np.sin(angle)
            angle += 0.01 * speed
        final[i] = angle
    return final


@given(lambda rng, n: (rng.random(n) * 255, rng.random(n)))
def deposit_charges(positions, charges):
    grid = np.zeros(257)
    for i in range(len(positions)):
        cell = int(positions[i])
        share = positions[i] - cell
        grid[cell] += charges[i] * (1 - share)
        grid[cell + 1] += charges[i] * share
    return grid


@given(lambda rng, n: (rng.random(n // 40), 50))
def leapfrog_wave(u, steps):
    v = np.zeros_like(u)
    for _ in range(steps):
        for i in range(1, len(u) - 1):
            v[i] += 0.25 * (u[i - 1] - 2 * u[i] + u[i + 1])
        for i in range(len(u)):
            u[i] += v[i]
    return u


@given(lambda rng, n: (rng.random((side(n, 2), side(n, 2))),))
def summed_areas(image):
    table = np.zeros((image.shape[0] + 1, image.shape[1] + 1))
    for i in range(image.shape[0]):
        running = 0.0
        for j in range(image.shape[1]):
            running += image[i, j]
            table[i + 1, j + 1] = table[i, j + 1] + running
    return table


@given(lambda rng, n: (rng.standard_normal((side(n, 2), side(n, 2))),))
def normalised_rows(a):
    out = np.empty_like(a)
    for i in range(len(a)):
        largest = -np.inf
        for j in range(a.shape[1]):
            largest = max(largest, a[i, j])
        total = 0.0
        for j in range(a.shape[1]):
            out[i, j] = np.exp(a[i, j] - largest)
            total += out[i, j]
        for j in range(a.shape[1]):
            out[i, j] /= total
    return out


@given(lambda rng, n: (rng.random(side(2 * n, 2)),))
def ranks(x):
    below = np.zeros(len(x), np.int64)
    for i in range(len(x)):
        for j in range(len(x)):
            if x[j] < x[i]:
                below[i] += 1
    return below


@given(
    lambda rng, n: (
        np.tril(rng.random((side(2 * n, 2),) * 2)) + side(n, 2) * np.eye(side(2 * n, 2)),
    )
)
def forward_substitution(low):
    x = np.ones(len(low))
    for i in range(len(low)):
        for j in range(i):
            x[i] -= low[i, j] * x[j]
        x[i] /= low[i, i]
    return x
