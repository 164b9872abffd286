"""Programs with Python's own loops, of which many have steps that are independent."""

import math

import numpy as np

from benchmarks.loop_programs import given, side


@given(lambda rng, n: tuple(rng.standard_normal((2, side(n, 2) // 2 + 1, side(n, 2) // 2 + 1))))
def matrix_product(a, b):
    c = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c


@given(lambda rng, n: (rng.random((side(n / 2, 2), side(n / 2, 2))), 20))
def heat_by_cells(u, steps):
    new = u.copy()
    for _ in range(steps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                new[i, j] = u[i, j] + 0.2 * (around - 4 * u[i, j])
        u, new = new, u
    return u


@given(lambda rng, n: tuple(np.linspace(-2, 1, 2 * side(n / 4, 2)).reshape(-1, 2).T))
def mandelbrot(xs, ys):
    counts = np.zeros((len(ys), len(xs)), np.int64)
    for i in range(len(ys)):
        for j in range(len(xs)):
            x, y, n = 0.0, 0.0, 0
            while n < 100 and x * x + y * y <= 4:
                x, y = x * x - y * y + xs[j], 2 * x * y + ys[i]
                n += 1
            counts[i, j] = n
    return counts


@given(lambda rng, n: (rng.random((3, side(4 * n, 2))), rng.random(side(4 * n, 2))))
def gravity(positions, masses):
    x, y, z = positions[0], positions[1], positions[2]
    pull = np.zeros_like(positions)
    for i in range(len(masses)):
        for j in range(len(masses)):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            square = dx * dx + dy * dy + dz * dz + 0.01
            strength = masses[j] / (square * np.sqrt(square))
            pull[0, i] += strength * dx
            pull[1, i] += strength * dy
            pull[2, i] += strength * dz
    return pull


@given(lambda rng, n: (rng.random((n // 20, 6)), rng.random((40, 6))))
def nearest_centre(points, centres):
    labels = np.zeros(len(points), np.int64)
    for i in range(len(points)):
        best = np.inf
        for c in range(len(centres)):
            distance = 0.0
            for k in range(points.shape[1]):
                distance += (points[i, k] - centres[c, k]) ** 2
            if distance < best:
                best, labels[i] = distance, c
    return labels


@given(lambda rng, n: (rng.standard_normal((side(4 * n, 2), side(4 * n, 2))),))
def column_moments(a):
    rows, columns = a.shape
    mean, variance = np.zeros(columns), np.zeros(columns)
    for j in range(columns):
        for i in range(rows):
            mean[j] += a[i, j]
        mean[j] /= rows
        for i in range(rows):
            variance[j] += (a[i, j] - mean[j]) ** 2
    return mean, variance / rows


@given(lambda rng, n: (rng.standard_normal(side(n, 2)), np.linspace(-3, 3, side(n, 2))))
def kernel_density(samples, grid, width=0.3):
    density = np.zeros(len(grid))
    for i in range(len(grid)):
        for sample in samples:
            density[i] += math.exp(-0.5 * ((grid[i] - sample) / width) ** 2)
    return density / (len(samples) * width * math.sqrt(2 * math.pi))


@given(lambda rng, n: (rng.random(n // 20), 100))
def periodic_advection(u, steps, courant=0.4):
    n = len(u)
    for _ in range(steps):
        new = np.empty_like(u)
        for i in range(n):
            left, right = u[i - 1], u[(i + 1) % n]
            new[i] = 0.5 * (left + right) - 0.5 * courant * (right - left)
        u = new
    return u


@given(lambda rng, n: (rng.standard_normal(4 * n), 64))
def histogram(samples, bins):
    counts = np.zeros(bins, np.int64)
    for sample in samples:
        place = int((sample + 4) / 8 * bins)
        if 0 <= place < bins:
            counts[place] += 1
    return counts


@given(lambda rng, n: (rng.random((side(n / 10, 2), side(n / 10, 2))),))
def floyd_warshall(distance):
    n = len(distance)
    for k in range(n):
        through = distance[k].copy()
        for i in range(n):
            first = distance[i, k]
            for j in range(n):
                distance[i, j] = min(distance[i, j], first + through[j])
    return distance


@given(lambda rng, n: (rng.random((side(n / 4, 2), side(n / 4, 2))), rng.random((5, 5))))
def blur(image, weights):
    rows, columns = image.shape[0] - 4, image.shape[1] - 4
    out = np.zeros((rows, columns))
    for i in range(rows):
        for j in range(columns):
            for p in range(5):
                for q in range(5):
                    out[i, j] += weights[p, q] * image[i + p, j + q]
    return out


@given(lambda rng, n: (rng.integers(0, 2, (side(n / 10, 2), side(n / 10, 2))), 20))
def game_of_life(cells, generations):
    n, m = cells.shape
    for _ in range(generations):
        following = np.zeros_like(cells)
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                around = cells[i - 1, j - 1] + cells[i - 1, j] + cells[i - 1, j + 1]
                around += cells[i, j - 1] + cells[i, j + 1]
                around += cells[i + 1, j - 1] + cells[i + 1, j] + cells[i + 1, j + 1]
                if around == 3 or (around == 2 and cells[i, j] == 1):
                    following[i, j] = 1
        cells = following
    return cells


@given(lambda rng, n: (rng.standard_normal(n // 50), 400))
def autocorrelation(x, lags):
    found = np.zeros(min(lags, len(x)))
    for lag in range(len(found)):
        total = 0.0
        for i in range(len(x) - lag):
            total += x[i] * x[i + lag]
        found[lag] = total / (len(x) - lag)
    return found


@given(lambda rng, n: (rng.uniform(2.5, 3.5, n // 200), 1000))
def logistic_orbits(rates, steps):
    means = np.empty_like(rates)
    for i in range(len(rates)):
        x, total = 0.4, 0.0
        for _ in range(steps):
            x = rates[i] * x * (1 - x)
            total += x
        means[i] = total / steps
    return means


@given(lambda rng, n: tuple(rng.standard_normal((2, side(2 * n, 2)))))
def time_warping(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0.0
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            best = min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
            cost[i, j] = abs(a[i - 1] - b[j - 1]) + best
    return cost[-1, -1]


@given(lambda rng, n: (np.sort(rng.random(side(n, 2))), rng.random(side(n, 2)), side(n, 2)))
def periodogram(times, values, count):
    power = np.zeros(count)
    for k in range(count):
        real = imaginary = 0.0
        for i in range(len(times)):
            real += values[i] * math.cos(0.1 * k * times[i])
            imaginary += values[i] * math.sin(0.1 * k * times[i])
        power[k] = real * real + imaginary * imaginary
    return power


@given(lambda rng, n: (np.sort(rng.random(1000)), rng.random(n // 5)))
def bisection_lookup(edges, queries):
    places = np.zeros(len(queries), np.int64)
    for i in range(len(queries)):
        low, high = 0, len(edges)
        while low < high:
            middle = (low + high) // 2
            if edges[middle] < queries[i]:
                low = middle + 1
            else:
                high = middle
        places[i] = low
    return places


@given(lambda rng, n: (rng.standard_normal((n // 100, 100)),))
def largest_drawdowns(returns):
    worst = np.zeros(len(returns))
    for path in range(len(returns)):
        level = peak = 0.0
        for day in range(returns.shape[1]):
            level += returns[path, day]
            peak = max(peak, level)
            worst[path] = max(worst[path], peak - level)
    return worst


@given(lambda rng, n: (rng.random((side(4 * n, 2), 2)), 0.05))
def close_pairs(points, radius):
    count = 0
    for i in range(len(points)):
        for j in range(i):
            dx, dy = points[i, 0] - points[j, 0], points[i, 1] - points[j, 1]
            if dx * dx + dy * dy < radius * radius:
                count += 1
    return count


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
