"""Programs that were written after the compiler had been tuned on the others."""

import math

import numpy as np

from benchmarks.loop_programs import given, side


@given(lambda rng, n: (rng.random((side(n / 2, 2), 3)) * 12, 12.0))
def lennard_jones_energy(atoms, box):
    energy = 0.0
    for i in range(len(atoms) - 1):
        for j in range(i + 1, len(atoms)):
            squared = 0.5
            for k in range(3):
                gap = abs(atoms[i, k] - atoms[j, k])
                squared += min(gap, box - gap) ** 2
            if squared < 9:
                sixth = 1 / squared**3
                energy += 4 * (sixth * sixth - sixth)
    return energy


@given(lambda rng, n: (rng.uniform(-5, 35, (n // 365 + 1, 365)), 10.0))
def growing_degree_days(temperatures, base):
    totals = np.zeros(len(temperatures))
    for site in range(len(temperatures)):
        for t in temperatures[site]:
            if t > base:
                totals[site] += min(t, 30.0) - base
    return totals


@given(lambda rng, n: (rng.random((side(n / 2, 2),) * 2),))
def steepest_neighbours(heights):
    rows, columns = heights.shape
    direction = np.zeros((rows, columns), np.int8)
    for i in range(1, rows - 1):
        for j in range(1, columns - 1):
            steepest = 0.0
            for di in range(-1, 2):
                for dj in range(-1, 2):
                    drop = heights[i, j] - heights[i + di, j + dj]
                    if drop > steepest:
                        steepest, direction[i, j] = drop, 3 * di + dj
    return direction


@given(lambda rng, n: (rng.standard_normal(n // 50 + 2), rng.standard_normal(5), 3))
def mixture_means(x, means, rounds):
    for _ in range(rounds):
        tops, bottoms = np.zeros_like(means), np.zeros_like(means)
        for value in x:
            shares = np.exp(-0.5 * (value - means) ** 2)
            shares /= shares.sum()
            tops += shares * value
            bottoms += shares
        means = tops / bottoms
    return means


@given(lambda rng, n: (rng.random((side(n / 4, 2),) * 2) + 0.5, rng.random(side(n / 4, 2))))
def kaczmarz(a, b):
    x = np.zeros(a.shape[1])
    for _ in range(4):
        for i in range(len(b)):
            dot = norm = 0.0
            for j in range(len(x)):
                dot += a[i, j] * x[j]
                norm += a[i, j] ** 2
            for j in range(len(x)):
                x[j] += (b[i] - dot) / norm * a[i, j]
    return x


@given(lambda rng, n: (rng.random((n // 40 + 2, 3)) - 0.5, rng.random((20, 4)) + 0.2))
def nearest_hits(rays, spheres):
    depths = np.full(len(rays), 1e9)
    for i in range(len(rays)):
        x, y, z = rays[i]
        for cx, cy, cz, radius in spheres:
            a, b = x * x + y * y + z * z, x * cx + y * cy + z * cz
            discriminant = b * b - a * (cx * cx + cy * cy + cz * cz - radius * radius)
            if discriminant > 0:
                t = (b - math.sqrt(discriminant)) / a
                if 0 < t < depths[i]:
                    depths[i] = t
    return depths


@given(lambda rng, n: (rng.standard_normal(n // 2), 0.02, 0.05))
def oscillator_response(ground, step, damping):
    x = v = peak = 0.0
    for push in ground:
        v += step * (-push - 2 * damping * 6.28 * v - 6.28**2 * x)
        x += step * v
        peak = max(peak, abs(x))
    return peak


@given(lambda rng, n: (rng.random(2 ** max(4, n.bit_length() - 1)),))
def haar_transform(x):
    out, length = x.copy(), len(x)
    while length > 1:
        half, old = length // 2, out[:length].copy()
        for i in range(half):
            out[i] = (old[2 * i] + old[2 * i + 1]) / math.sqrt(2)
            out[half + i] = (old[2 * i] - old[2 * i + 1]) / math.sqrt(2)
        length = half
    return out


@given(lambda rng, n: (rng.integers(0, 4, n // 12 + 20), rng.standard_normal((12, 4))))
def motif_scores(sequence, weights):
    scores = np.zeros(len(sequence) - len(weights) + 1)
    for start in range(len(scores)):
        for k in range(len(weights)):
            scores[start] += weights[k, sequence[start + k]]
    return scores


@given(lambda rng, n: (rng.uniform(200, 6000, n // 400 + 2), np.linspace(1e-7, 3e-5, 400)))
def band_radiance(temperatures, wavelengths):
    out = np.zeros_like(temperatures)
    for i, temperature in enumerate(temperatures):
        before = 0.0
        for k in range(1, len(wavelengths)):
            w = wavelengths[k]
            here = 1.191e-16 / w**5 / math.expm1(0.014388 / (w * temperature))
            out[i] += 0.5 * (before + here) * (w - wavelengths[k - 1])
            before = here
    return out
