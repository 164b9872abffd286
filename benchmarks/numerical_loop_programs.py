"""More loop programs, from numerical analysis, physics, statistics and image processing."""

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


@given(lambda rng, n: (rng.integers(0, 4, n), 6))
def kmer_counts(bases, k):
    counts, code = np.zeros(4**k, np.int64), 0
    for i in range(len(bases)):
        code = (code * 4 + bases[i]) % len(counts)
        if i >= k - 1:
            counts[code] += 1
    return counts


@given(lambda rng, n: (rng.random((side(n / 10, 2),) * 2), 20))
def yee_grid(ez, steps):
    nx, ny = ez.shape
    hx, hy = np.zeros_like(ez), np.zeros_like(ez)
    for _ in range(steps):
        for i in range(nx - 1):
            for j in range(ny - 1):
                hx[i, j] -= 0.5 * (ez[i, j + 1] - ez[i, j])
                hy[i, j] += 0.5 * (ez[i + 1, j] - ez[i, j])
        for i in range(1, nx):
            for j in range(1, ny):
                ez[i, j] += 0.5 * (hy[i, j] - hy[i - 1, j] - hx[i, j] + hx[i, j - 1])
    return ez


@given(lambda rng, n: (rng.random((side(n / 20, 2), 3)) * 20, np.linspace(0.1, 3, 40)))
def debye_scattering(atoms, wavenumbers):
    intensity = np.zeros(len(wavenumbers))
    for i in range(len(atoms)):
        for j in range(i):
            dx, dy, dz = atoms[i] - atoms[j]
            r = math.sqrt(dx * dx + dy * dy + dz * dz)
            for k, q in enumerate(wavenumbers):
                intensity[k] += 2 * math.sin(q * r) / (q * r)
    return intensity + len(atoms)


@given(lambda rng, n: (rng.random((side(n, 3), 2 * side(n, 3) + 2)), side(n, 3)))
def back_projection(sinogram, size):
    angles, detectors = sinogram.shape
    image = np.zeros((size, size))
    for a in range(angles):
        c, s = math.cos(math.pi * a / angles), math.sin(math.pi * a / angles)
        for i in range(size):
            for j in range(size):
                t = (i - size / 2) * c + (j - size / 2) * s + detectors / 2 - 0.25
                left = int(t)
                share = t - left
                image[i, j] += (1 - share) * sinogram[a, left] + share * sinogram[a, left + 1]
    return image


@given(lambda rng, n: (rng.standard_normal((n // 200 + 2, 200)), 0.94))
def weighted_volatility(returns, decay):
    days, assets = returns.shape
    out = np.empty((days, assets))
    for asset in range(assets):
        variance = returns[0, asset] ** 2
        for day in range(days):
            variance = decay * variance + (1 - decay) * returns[day, asset] ** 2
            out[day, asset] = math.sqrt(variance)
    return out


@given(lambda rng, n: (rng.uniform(0.1, 0.5, (n // 500 + 2, 2)), 500))
def epidemic_peaks(rates, days):
    peaks = np.zeros(len(rates))
    for run in range(len(rates)):
        infection, recovery = rates[run]
        well, ill = 0.99, 0.01
        for _ in range(days):
            new = infection * well * ill
            well, ill = well - 0.2 * new, ill + 0.2 * (new - recovery * ill)
            if ill > peaks[run]:
                peaks[run] = ill
    return peaks


@given(lambda rng, n: (rng.standard_normal((n // 100 + 60, 3)).cumsum(0), 50))
def mean_squared_displacement(track, lags):
    out = np.zeros(lags)
    for lag in range(1, lags):
        for t in range(len(track) - lag):
            for axis in range(3):
                out[lag] += (track[t + lag, axis] - track[t, axis]) ** 2
        out[lag] /= len(track) - lag
    return out


@given(lambda rng, n: (rng.random((side(n / 2, 2),) * 2) < 0.01,))
def chamfer_distance(seeds):
    rows, columns = seeds.shape
    d = np.where(seeds, 0.0, 1e9)
    for i in range(1, rows):
        for j in range(1, columns):
            d[i, j] = min(d[i, j], d[i - 1, j] + 1, d[i, j - 1] + 1, d[i - 1, j - 1] + 1.4)
    for i in range(rows - 2, -1, -1):
        for j in range(columns - 2, -1, -1):
            d[i, j] = min(d[i, j], d[i + 1, j] + 1, d[i, j + 1] + 1, d[i + 1, j + 1] + 1.4)
    return d


@given(lambda rng, n: (10 ** rng.uniform(3.5, 8, n // 10), 1e-4))
def pipe_friction(reynolds, roughness):
    factors = np.empty_like(reynolds)
    for i in range(len(reynolds)):
        x = 7.0
        for _ in range(50):
            new = -2 * math.log10(roughness / 3.7 + 2.51 * x / reynolds[i])
            if abs(new - x) < 1e-10:
                break
            x = new
        factors[i] = 1 / new**2
    return factors


@given(lambda rng, n: (rng.exponential(1, n // 4), rng.exponential(2.5, n // 4), 3))
def queue_waits(gaps, services, servers):
    free, waits, clock = np.zeros(servers), np.empty_like(gaps), 0.0
    for i in range(len(gaps)):
        clock += gaps[i]
        first = np.argmin(free)
        waits[i] = max(free[first] - clock, 0.0)
        free[first] = clock + waits[i] + services[i]
    return waits
