"""More loop programs, from the earth sciences, biology, economics and engineering."""

import math

import numpy as np

from benchmarks.loop_programs import given, side


@given(lambda rng, n: (rng.random((side(n / 10, 2),) * 2), rng.random((side(n / 10, 2),) * 2), 10))
def gray_scott(u, v, steps):
    n = len(u)
    for _ in range(steps):
        du, dv = np.zeros_like(u), np.zeros_like(v)
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                around_u = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j]
                around_v = v[i - 1, j] + v[i + 1, j] + v[i, j - 1] + v[i, j + 1] - 4 * v[i, j]
                reaction = u[i, j] * v[i, j] ** 2
                du[i, j] = 0.16 * around_u - reaction + 0.035 * (1 - u[i, j])
                dv[i, j] = 0.08 * around_v + reaction - 0.1 * v[i, j]
        u += 0.5 * du
        v += 0.5 * dv
    return u, v


def haversine(lat1, lon1, lat2, lon2):
    across = math.cos(lat1) * math.cos(lat2) * math.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6371 * math.asin(math.sqrt(math.sin((lat2 - lat1) / 2) ** 2 + across))


@given(lambda rng, n: (rng.random((n // 200 + 2, 2)), rng.random((40, 2)), rng.random(40)))
def inverse_distance_weights(places, stations, readings):
    out = np.empty(len(places))
    for i in range(len(places)):
        top = bottom = 0.0
        for k in range(len(stations)):
            weight = haversine(places[i, 0], places[i, 1], stations[k, 0], stations[k, 1]) ** -2
            top += weight * readings[k]
            bottom += weight
        out[i] = top / bottom
    return out


@given(lambda rng, n: (rng.integers(0, 16, (side(n, 2), side(n, 2))), 16))
def cooccurrence(image, levels):
    counts = np.zeros((levels, levels), np.int64)
    for i in range(image.shape[0]):
        for j in range(image.shape[1] - 1):
            counts[image[i, j], image[i, j + 1]] += 1
    return counts


@given(lambda rng, n: (np.linspace(0.1, 4, side(n, 2) // 2 + 2), 5))
def value_iteration(capital, rounds):
    value = np.zeros_like(capital)
    for _ in range(rounds):
        new = np.empty_like(value)
        for i in range(len(capital)):
            best = -np.inf
            for j in range(len(capital)):
                spent = capital[i] ** 0.3 + 0.9 * capital[i] - capital[j]
                if spent > 0:
                    best = max(best, math.log(spent) + 0.95 * value[j])
            new[i] = best
        value = new
    return value


@given(lambda rng, n: (rng.exponential(2, n // 2), rng.random(n // 2) * 3, 100.0))
def soil_bucket(rain, demand, capacity):
    runoff, water = np.zeros_like(rain), capacity / 2
    for day in range(len(rain)):
        water += rain[day]
        water -= min(water, demand[day] * water / capacity)
        if water > capacity:
            runoff[day] = water - capacity
            water = capacity
    return runoff


@given(lambda rng, n: (rng.uniform(0, 10, n // 2000 + 2), rng.random(2000)))
def numerov_shooting(energies, potential):
    ends, step = np.empty_like(energies), 1e-3
    for e, energy in enumerate(energies):
        before, here = 0.0, step
        for i in range(1, len(potential) - 1):
            g0, g1, g2 = (
                step**2 / 6 * (energy - potential[i - 1]),
                step**2 / 6 * (energy - potential[i]),
                step**2 / 6 * (energy - potential[i + 1]),
            )
            before, here = here, ((2 - 10 * g1) * here - (1 + g0) * before) / (1 + g2)
        ends[e] = here
    return ends


@given(lambda rng, n: (rng.integers(0, 4, (side(n / 50, 2), 200), np.uint8),))
def hamming_distances(sequences):
    count, length = sequences.shape
    out = np.zeros((count, count), np.int64)
    for a in range(count):
        for b in range(a + 1, count):
            differences = 0
            for k in range(length):
                if sequences[a, k] != sequences[b, k]:
                    differences += 1
            out[a, b] = out[b, a] = differences
    return out


@given(lambda rng, n: (rng.standard_normal(n // 16 + 20), rng.standard_normal(n // 16 + 20), 16))
def adaptive_filter(x, wanted, taps):
    weights, errors = np.zeros(taps), np.zeros_like(x)
    for t in range(taps, len(x)):
        y = 0.0
        for k in range(taps):
            y += weights[k] * x[t - k]
        errors[t] = wanted[t] - y
        for k in range(taps):
            weights[k] += 0.005 * errors[t] * x[t - k]
    return weights, errors


@given(lambda rng, n: (rng.random((n // 300 + 2, 3)) + 1.5, rng.random((100, 3))))
def biot_savart(points, wire):
    field = np.zeros_like(points)
    for p in range(len(points)):
        for s in range(len(wire) - 1):
            piece = wire[s + 1] - wire[s]
            arm = points[p] - 0.5 * (wire[s] + wire[s + 1])
            field[p] += np.cross(piece, arm) / np.linalg.norm(arm) ** 3
    return field


@given(lambda rng, n: (rng.random((side(n, 2), side(n, 2))),))
def cheapest_seam(energy):
    rows, columns = energy.shape
    cost = energy.copy()
    for i in range(1, rows):
        for j in range(columns):
            least = cost[i - 1, j]
            if j > 0:
                least = min(least, cost[i - 1, j - 1])
            if j < columns - 1:
                least = min(least, cost[i - 1, j + 1])
            cost[i, j] += least
    return cost[-1].min()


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
