"""Programs that were written after the compiler had been tuned on the others."""

import math

import numpy as np

from benchmarks.loop_programs import given, side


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
