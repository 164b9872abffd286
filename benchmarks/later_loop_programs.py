"""Programs that were written after the compiler had been tuned on the others."""

import math

import numpy as np

from benchmarks.loop_programs import given, side


@given(lambda rng, n: (rng.random((side(n / 2, 2),) * 2) * 100, 30.0))
def hillshade(heights, cell):
    rows, columns = heights.shape
    shade = np.zeros_like(heights)
    for i in range(1, rows - 1):
        for j in range(1, columns - 1):
            east = (heights[i, j + 1] - heights[i, j - 1]) / (2 * cell)
            north = (heights[i + 1, j] - heights[i - 1, j]) / (2 * cell)
            slope, aspect = math.atan(math.hypot(east, north)), math.atan2(north, -east)
            light = 0.7 * math.cos(slope) + 0.7 * math.sin(slope) * math.cos(2.4 - aspect)
            shade[i, j] = max(light, 0.0)
    return shade


@given(lambda rng, n: (np.linspace(0, 10, n // 200 + 2), rng.random((200, 3)) * 10 + 0.1))
def line_spectrum(grid, lines):
    spectrum = np.zeros_like(grid)
    for centre, width, strength in lines:
        for i in range(len(grid)):
            spectrum[i] += strength * width / (math.pi * ((grid[i] - centre) ** 2 + width**2))
    return spectrum


@given(lambda rng, n: (rng.standard_normal((n // 250 + 2, 250)), 100.0))
def asian_option(shocks, strike):
    paths, days = shocks.shape
    total = 0.0
    for path in range(paths):
        price, average = 100.0, 0.0
        for day in range(days):
            price *= math.exp(0.0001 + 0.012 * shocks[path, day])
            average += price / days
        total += max(average - strike, 0.0)
    return total / paths


@given(lambda rng, n: (rng.integers(0, n // 20, (n // 4, 2)), n // 20, 5))
def page_rank(links, pages, rounds):
    degree = np.zeros(pages)
    for k in range(len(links)):
        degree[links[k, 0]] += 1
    rank = np.full(pages, 1 / pages)
    for _ in range(rounds):
        new = np.full(pages, 0.15 / pages)
        for k in range(len(links)):
            source = links[k, 0]
            new[links[k, 1]] += 0.85 * rank[source] / degree[source]
        rank = new
    return rank


@given(lambda rng, n: (rng.random(n // 100 + 3) - 0.5, 100))
def burgers_fluxes(u, steps):
    flux = np.zeros(len(u) + 1)
    for _ in range(steps):
        for i in range(1, len(u)):
            speed = max(abs(u[i - 1]), abs(u[i]))
            flux[i] = 0.25 * (u[i - 1] ** 2 + u[i] ** 2) - 0.5 * speed * (u[i] - u[i - 1])
        for i in range(len(u)):
            u[i] -= 0.4 * (flux[i + 1] - flux[i])
    return u


@given(lambda rng, n: (rng.random((side(n / 16, 2) + 8,) * 2), rng.random((8, 8))))
def best_match(image, template):
    h, w = template.shape
    best, row, column = np.inf, 0, 0
    for i in range(image.shape[0] - h):
        for j in range(image.shape[1] - w):
            error = 0.0
            for a in range(h):
                for b in range(w):
                    error += abs(image[i + a, j + b] - template[a, b])
            if error < best:
                best, row, column = error, i, j
    return best, row, column


@given(lambda rng, n: (rng.standard_normal(n), 0.5, 8.0))
def change_points(x, drift, threshold):
    alarms, up, down = np.zeros(len(x), np.bool_), 0.0, 0.0
    for t in range(len(x)):
        up, down = max(0.0, up + x[t] - drift), max(0.0, down - x[t] - drift)
        if up > threshold or down > threshold:
            alarms[t] = True
            up = down = 0.0
    return alarms


@given(lambda rng, n: (rng.random(side(n / 10, 2)) * 6, rng.random(side(n / 10, 2)), 10))
def kuramoto(phases, rates, steps):
    n = len(phases)
    for _ in range(steps):
        pull = np.zeros(n)
        for i in range(n):
            for j in range(n):
                pull[i] += math.sin(phases[j] - phases[i])
        for i in range(n):
            phases[i] += 0.05 * (rates[i] + pull[i] / n)
    return phases


@given(lambda rng, n: (np.linspace(1, 2, n // 100 + 2), rng.uniform(1.3, 2.4, 40), rng.random(40)))
def film_reflectance(wavelengths, indices, thicknesses):
    out = np.empty_like(wavelengths)
    for w in range(len(wavelengths)):
        r = 0j
        for k in range(1, len(indices)):
            face = (indices[k] - indices[k - 1]) / (indices[k] + indices[k - 1])
            turn = np.exp(4j * np.pi * indices[k - 1] * thicknesses[k - 1] / wavelengths[w])
            r = (face + r * turn) / (1 + face * r * turn)
        out[w] = abs(r) ** 2
    return out


@given(lambda rng, n: (rng.standard_normal((n // 1000 + 2, 1000)), 3.0))
def clipped_means(frames, sigmas):
    count, pixels = frames.shape
    out = np.empty(pixels)
    for p in range(pixels):
        mean, spread = frames[:, p].mean(), frames[:, p].std()
        total, kept = 0.0, 0
        for k in range(count):
            if abs(frames[k, p] - mean) <= sigmas * spread:
                total += frames[k, p]
                kept += 1
        out[p] = total / kept
    return out
