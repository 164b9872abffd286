"""Programs full of Python's own loops and branches, written with no thought of a compiler.

Each is listed with what makes its arguments, for a scale to which its trips are about proportional.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

PROGRAMS = {}


def given(arguments):
    return lambda function: PROGRAMS.setdefault(function, arguments) and function


def side(trips, power):
    return max(3, round(trips ** (1 / power)))


def definite(rng, n):
    a = rng.standard_normal((n, n))
    return a @ a.T + n * np.eye(n)


def signal(rng, n):
    return (rng.standard_normal(n),)


def sparse(rng, rows):
    starts = np.concatenate([[0], np.cumsum(rng.integers(0, 12, rows))])
    columns = rng.integers(0, rows, starts[-1])
    return starts, columns, rng.standard_normal(starts[-1]), rng.standard_normal(rows)


# Factorisations


@given(lambda rng, n: (definite(rng, side(n, 2)),))
def lu_by_rows(a):
    n = len(a)
    for i in range(n):
        for j in range(i):
            a[i, j] -= a[i, :j] @ a[:j, j]
            a[i, j] /= a[j, j]
        for j in range(i, n):
            a[i, j] -= a[i, :i] @ a[:i, j]
    return a


@given(lambda rng, n: (definite(rng, side(n, 2)),))
def cholesky(a):
    low = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i + 1):
            rest = a[i, j] - sum(low[i, k] * low[j, k] for k in range(j))
            low[i, j] = math.sqrt(rest) if i == j else rest / low[j, j]
    return low


@given(lambda rng, n: (definite(rng, side(n, 2))[::-1].copy(), rng.standard_normal(side(n, 2))))
def solve_with_pivoting(a, b):
    n = len(b)
    for k in range(n - 1):
        p = k + np.argmax(np.abs(a[k:, k]))
        if p != k:
            a[[k, p]] = a[[p, k]]
            b[k], b[p] = b[p], b[k]
        for i in range(k + 1, n):
            factor = a[i, k] / a[k, k]
            a[i, k:] -= factor * a[k, k:]
            b[i] -= factor * b[k]
    x = np.zeros(n)
    for i in reversed(range(n)):
        x[i] = (b[i] - np.dot(a[i, i + 1 :], x[i + 1 :])) / a[i, i]
    return x


@given(lambda rng, n: (rng.standard_normal((2 * side(n, 2), side(n, 2))),))
def gram_schmidt(a):
    q = np.zeros_like(a)
    for j in range(a.shape[1]):
        v = a[:, j] - q[:, :j] @ (q[:, :j].T @ a[:, j])
        q[:, j] = v / np.linalg.norm(v)
    return q


@given(lambda rng, n: (0.5 ** np.arange(1, side(n, 2) + 1) + 0.01 * rng.random(),))
def levinson_durbin(r):
    y = np.empty_like(r)
    alpha, beta = -r[0], 1.0
    y[0] = alpha
    for k in range(1, len(r)):
        beta *= 1 - alpha * alpha
        alpha = -(r[k] + np.dot(np.flip(r[:k]), y[:k])) / beta
        y[:k] += alpha * np.flip(y[:k])
        y[k] = alpha
    return y


# Sweeps


@given(lambda rng, n: (rng.random((side(n / 5, 2), side(n / 5, 2))),))
def gauss_seidel(u, sweeps=5):
    rows, columns = u.shape
    for _ in range(sweeps):
        for i, j in itertools.product(range(1, rows - 1), range(1, columns - 1)):
            u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
    return u


def thomas(lower, diagonal, upper, rhs):
    n = len(rhs)
    c, x = np.zeros(n), rhs.copy()
    c[0], x[0] = upper / diagonal, x[0] / diagonal
    for i in range(1, n):
        pivot = diagonal - lower * c[i - 1]
        c[i] = upper / pivot
        x[i] = (x[i] - lower * x[i - 1]) / pivot
    for i in range(n - 2, -1, -1):
        x[i] -= c[i] * x[i + 1]
    return x


@given(lambda rng, n: (rng.random((side(n / 4, 2), side(n / 4, 2))),))
def adi(u, r=0.4, steps=4):
    for _ in range(steps):
        for field in (u, u.T):
            old = field.copy()
            for i in range(1, len(field) - 1):
                rhs = old[i] + r * (old[i - 1] - 2 * old[i] + old[i + 1])
                field[i] = thomas(-r, 1 + 2 * r, -r, rhs)
    return u


@given(lambda rng, n: (rng.random((16, 16)), rng.random((16, 16)), n // 10))
def jacobi_with_two_buffers(u, spare, steps):
    for _ in range(steps):
        spare[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        u, spare = spare, u
    return u


# Dynamic programming


@given(lambda rng, n: tuple(rng.integers(0, 4, (2, side(n, 2)))))
def edit_distance(a, b):
    previous = np.arange(len(b) + 1)
    for i, x in enumerate(a, 1):
        row = np.zeros_like(previous)
        row[0] = i
        for j, y in enumerate(b, 1):
            if x == y:
                row[j] = previous[j - 1]
            else:
                row[j] = 1 + min(previous[j - 1], previous[j], row[j - 1])
        previous = row
    return previous[-1]


@given(lambda rng, n: (rng.integers(1, 20, side(n, 2)), rng.random(side(n, 2)), side(n, 2)))
def knapsack(weights, values, room):
    best = np.zeros(room + 1)
    for weight, value in zip(weights, values, strict=True):
        for left in range(room, weight - 1, -1):
            if best[left - weight] + value > best[left]:
                best[left] = best[left - weight] + value
    return best


@given(lambda rng, n: (rng.random((6, 6)), rng.random((6, 4)), rng.integers(0, 4, n // 10)))
def viterbi(moves, emissions, seen):
    score = np.log(emissions[:, seen[0]])
    back = np.zeros((len(seen), len(moves)), int)
    for t in range(1, len(seen)):
        options = score[:, None] + np.log(moves)
        back[t] = options.argmax(axis=0)
        score = options.max(axis=0) + np.log(emissions[:, seen[t]])
    path = np.zeros(len(seen), int)
    path[-1] = score.argmax()
    for t in range(len(seen) - 1, 0, -1):
        path[t - 1] = back[t, path[t]]
    return path


# Sparse products


@given(lambda rng, n: sparse(rng, n // 5))
def csr_product(starts, columns, values, x):
    y = np.zeros(len(starts) - 1)
    for row in range(len(y)):
        total = 0
        for p in range(starts[row], starts[row + 1]):
            total += values[p] * x[columns[p]]
        y[row] = total
    return y


@given(lambda rng, n: sparse(rng, n // 5))
def csr_product_by_slices(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for row in range(len(y)):
        first, last = starts[row], starts[row + 1]
        y[row] = values[first:last] @ x[columns[first:last]]
    return y


# Filters and checksums


@given(signal)
def two_pole_filter(x, b0=0.2, a1=-1.2, a2=0.45):
    y = np.zeros_like(x)
    for i in range(len(x)):
        y[i] = b0 * x[i]
        if i >= 1:
            y[i] -= a1 * y[i - 1]
        if i >= 2:
            y[i] -= a2 * y[i - 2]
    return y


@dataclass
class Kalman:
    mean: float = 0.0
    variance: float = 1.0

    def update(self, reading, drift=0.01, noise=0.5):
        self.variance += drift
        gain = self.variance / (self.variance + noise)
        self.mean += gain * (reading - self.mean)
        self.variance *= 1 - gain


@given(lambda rng, n: signal(rng, n // 10))
def kalman_track(readings):
    state, track = Kalman(), []
    for reading in readings:
        if abs(reading - state.mean) < 2.5:
            state.update(reading)
        track.append(state.mean)
    return np.array(track)


@given(lambda rng, n: (rng.integers(0, 256, n // 8, np.uint8),))
def crc32(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= int(byte)
        for _ in range(8):
            crc = (crc >> 1) ^ 0xEDB88320 if crc & 1 else crc >> 1
    return crc ^ 0xFFFFFFFF


@given(lambda rng, n: (rng.integers(0, 256, n, np.uint8),))
def adler32(data):
    a, b = 1, 0
    for byte in data:
        a = (a + int(byte)) % 65521
        b = (b + a) % 65521
    return (b << 16) | a


# Steppers and solvers


def van_der_pol(y):
    return np.array([y[1], 2 * (1 - y[0] ** 2) * y[1] - y[0]])


@given(lambda rng, n: (rng.random(2), n / 1000))
def adaptive_heun(y, end, tolerance=1e-3):
    t, h, accepted = 0.0, 0.1, 0
    while t < end:
        h = min(h, end - t)
        slope = van_der_pol(y)
        euler = y + h * slope
        heun = y + h / 2 * (slope + van_der_pol(euler))
        if np.abs(heun - euler).max() <= tolerance:
            t, y = t + h, heun
            accepted += 1
            h *= 1.25
        else:
            h /= 2
    return y, accepted


@given(lambda rng, n: (definite(rng, side(n, 2)), rng.standard_normal(side(n, 2))))
def conjugate_gradients(a, b):
    x = np.zeros_like(b)
    r = b - a @ x
    p, old = r.copy(), r @ r
    for step in range(len(b)):  # noqa: B007
        ap = a @ p
        alpha = old / (p @ ap)
        x += alpha * p
        r -= alpha * ap
        new = r @ r
        if np.sqrt(new) < 1e-8:
            break
        p = r + new / old * p
        old = new
    return x, step


@given(lambda rng, n: (np.linspace(0, 4, 30), rng.random(30) / 20, max(n // 200, 5)))
def levenberg_marquardt(t, noise, steps):
    data = 2 * np.exp(-0.7 * t) + 0.3 + noise

    def residual(p):
        return p[0] * np.exp(-p[1] * t) + p[2] - data

    p, damping = np.ones(3), 1.0
    cost = residual(p) @ residual(p)
    for _ in range(steps):
        decay = np.exp(-p[1] * t)
        jacobian = np.column_stack([decay, -p[0] * t * decay, np.ones_like(t)])
        normal = jacobian.T @ jacobian + damping * np.eye(3)
        trial = p - np.linalg.solve(normal, jacobian.T @ residual(p))
        new = residual(trial) @ residual(trial)
        if new < cost:
            converged = cost - new < 1e-9
            p, cost, damping = trial, new, damping / 3
            if converged:
                break
        else:
            damping *= 4
    return p


@given(lambda rng, n: (rng.uniform(0, 6, n // 10), 0.6))
def kepler(anomalies, eccentricity):
    def newton(mean):
        e = mean
        while True:
            change = (e - eccentricity * math.sin(e) - mean) / (1 - eccentricity * math.cos(e))
            e -= change
            if abs(change) < 1e-12:
                return e

    return np.array([newton(mean) for mean in anomalies])


# Particles and the rest


@given(lambda rng, n: (rng.random((side(n, 2), 3)) * side(n, 6),))
def soft_sphere_forces(positions, cutoff=1.0):
    forces, energy = np.zeros_like(positions), 0.0
    for i in range(len(positions)):
        for j in range(i + 1, len(positions)):
            d = positions[i] - positions[j]
            r = np.sqrt(d @ d)
            if r >= cutoff:
                continue
            forces[i] += (cutoff - r) * d / r
            forces[j] -= (cutoff - r) * d / r
            energy += 0.5 * (cutoff - r) ** 2
    return forces, energy


@given(lambda rng, n: (rng.choice([-1, 1], (side(n, 2),) * 2), rng.random((side(n, 2),) * 2)))
def ising_sweep(spins, draws, beta=0.4):
    n, flips = len(spins), 0
    for i, j in np.ndindex(spins.shape):
        field = spins[i - 1, j] + spins[(i + 1) % n, j] + spins[i, j - 1] + spins[i, (j + 1) % n]
        change = 2 * spins[i, j] * field
        if change <= 0 or draws[i, j] < np.exp(-beta * change):
            spins[i, j] *= -1
            flips += 1
    return flips


@given(lambda rng, n: signal(rng, side(n, 2)))
def insertion_sort(x):
    for i in range(1, len(x)):
        key, j = x[i], i - 1
        while j >= 0 and x[j] > key:
            x[j + 1] = x[j]
            j -= 1
        x[j + 1] = key
