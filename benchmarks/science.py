"""Whole programs, written as a scientist writes NumPy. nbx gets them under a bare `jit`."""

import numpy as np

from benchmarks.workload import Workload


def heat(u, steps=20, alpha=0.2):
    for _ in range(steps):
        u[1:-1, 1:-1] += alpha * (
            u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        )
        u[0, :] = 1.0
        u[-1, :] = u[-2, :]
    return u


def wave(u, speed, steps=20, dt=0.1):
    previous = u.copy()
    for _ in range(steps):
        laplacian = -4 * u
        for axis in (0, 1):
            laplacian += np.roll(u, 1, axis) + np.roll(u, -1, axis)
        previous, u = u, 2 * u - previous + (speed * dt) ** 2 * laplacian
    return u


def cavity(u, v, p, steps=3, sweeps=10, dt=1e-5, nu=0.1):
    """Flow in a box whose lid slides, by projection: predict, solve for pressure, correct."""
    h = 1 / (len(u) - 1)

    def ddx(f):
        return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h)

    def ddy(f):
        return (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)

    def neighbours(f):
        return f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1]

    inner = np.s_[1:-1, 1:-1]
    for _ in range(steps):
        old_u, old_v = u.copy(), v.copy()
        for new, old in ((u, old_u), (v, old_v)):
            advection = old_u[inner] * ddx(old) + old_v[inner] * ddy(old)
            new[inner] += dt * (nu * (neighbours(old) - 4 * old[inner]) / h**2 - advection)
        source = (ddx(u) + ddy(v)) / dt
        for _ in range(sweeps):
            p[inner] = (neighbours(p) - h**2 * source) / 4
            p[:, 0], p[:, -1] = p[:, 1], p[:, -2]
            p[0], p[-1] = p[1], 0
        u[inner] -= dt * ddx(p)
        v[inner] -= dt * ddy(p)
        for f in (u, v):
            f[0] = f[-1] = f[:, 0] = f[:, -1] = 0
        u[-1] = 1
    return u, v, p


def n_body(position, velocity, mass, steps=4, dt=1e-3):
    for _ in range(steps):
        offset = position[None, :, :] - position[:, None, :]
        distance = np.sqrt((offset**2).sum(axis=2) + 0.01)
        pull = mass / distance**3
        np.fill_diagonal(pull, 0)
        velocity += dt * (pull[:, :, None] * offset).sum(axis=1)
        position += dt * velocity
    return position, velocity


def tridiagonal(lower, diagonal, upper, rhs):
    """The Thomas algorithm, on each column at once."""
    n = len(rhs)
    c, d, x = np.zeros_like(rhs), np.zeros_like(rhs), np.empty_like(rhs)
    c[0], d[0] = upper[0] / diagonal[0], rhs[0] / diagonal[0]
    for i in range(1, n):
        pivot = diagonal[i] - lower[i] * c[i - 1]
        c[i] = upper[i] / pivot
        d[i] = (rhs[i] - lower[i] * d[i - 1]) / pivot
    x[-1] = d[-1]
    for i in range(n - 2, -1, -1):
        x[i] = d[i] - c[i] * x[i + 1]
    return x


def lu(a):
    a, order = a.copy(), np.arange(len(a))
    for k in range(len(a) - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        a[[k, pivot]] = a[[pivot, k]]
        order[[k, pivot]] = order[[pivot, k]]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a, order


def k_means(points, k=8, steps=4):
    centres = points[:k].copy()
    for _ in range(steps):
        distances = np.linalg.norm(points[:, None] - centres[None], axis=2)
        labels = distances.argmin(axis=1)
        for j in range(k):
            centres[j] = points[labels == j].mean(axis=0)
    return centres, labels


def plaquettes(links):
    """The mean plaquette in each plane, for a matrix on each link of a periodic 4-D lattice."""

    def dagger(m):
        return m.conj().swapaxes(-1, -2)

    means = np.zeros((4, 4))
    for mu in range(4):
        for nu in range(mu):
            there = links[mu] @ np.roll(links[nu], -1, axis=mu)
            back = dagger(np.roll(links[mu], -1, axis=nu)) @ dagger(links[nu])
            means[mu, nu] = np.trace(there @ back, axis1=-2, axis2=-1).real.mean() / 3
    return means


def attention(q, k, v):
    length, width = q.shape[-2:]
    scores = q @ k.transpose(0, 2, 1) / width**0.5
    scores[:, np.triu(np.ones((length, length), bool), 1)] = -np.inf
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights @ v


def particles_in_cells(x, v, cells=128, steps=5, dt=0.1):
    """A periodic plasma: put the charge on a grid, find the field there, and push the particles."""
    for _ in range(steps):
        place = x * cells
        left = np.floor(place).astype(int) % cells
        right, share = (left + 1) % cells, place - np.floor(place)
        density = np.zeros(cells)
        np.add.at(density, left, 1 - share)
        np.add.at(density, right, share)
        field = np.cumsum(density / density.mean() - 1) / cells
        field -= field.mean()
        v += dt * ((1 - share) * field[left] + share * field[right])
        x += dt * v
        x %= 1.0
    return x, v


class Science(Workload):
    """`make` gives the arguments for a size. Later steps feed on the roundings of earlier ones."""

    writes = True

    def __init__(self, function, make, size, tolerance=1e-10):
        super().__init__(size)
        self.function, self.make, self.tolerance = function, make, tolerance

    def inputs(self, rng):
        return self.make(rng, *self.shape)

    def numpy(self):
        return self.function


def _plate(rng, n):
    return [rng.random((n, n))]


def _medium(rng, n):
    return list(rng.random((2, n, n)))


def _flow(rng, n):
    return list(0.01 * rng.standard_normal((3, n, n)))


def _bodies(rng, n):
    return [*rng.standard_normal((2, n, 3)), rng.random(n) / n]


def _systems(rng, n):
    lower, diagonal, upper, rhs = rng.random((4, n, 2 * n))
    return [lower, diagonal + 2, upper, rhs]


def _points(rng, n):
    return [rng.standard_normal((n, 4))]


def _links(rng, n):
    real, imag = rng.standard_normal((2, 4, n, n, n, n, 3, 3))
    return [np.linalg.qr(np.eye(3) + 0.2 * (real + 1j * imag)).Q]


def _heads(rng, n):
    return list(rng.standard_normal((3, 8, n, 64), np.float32))


def _plasma(rng, n):
    return [rng.random(n), 0.1 * rng.standard_normal(n)]


WORKLOADS = {
    "heat": Science(heat, _plate, 512),
    "wave": Science(wave, _medium, 512),
    "cavity": Science(cavity, _flow, 257),
    "n_body": Science(n_body, _bodies, 1000),
    "tridiagonal": Science(tridiagonal, _systems, 256),
    "lu": Science(lu, _plate, 200),
    "k_means": Science(k_means, _points, 50_000),
    "plaquettes": Science(plaquettes, _links, 10),
    "attention": Science(attention, _heads, 512, tolerance=1e-5),
    "plasma": Science(particles_in_cells, _plasma, 500_000),
}
