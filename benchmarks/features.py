"""Every two-class feature, small and ten times larger, as a multiple of a plain curve; and the command's times.

Each job runs in a fresh process, so that its derivations are not cached and its peak memory is its own.
"""

import os
import resource
import subprocess
import sys
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

import numpy as np
from scipy import stats

import saddlemix as sm

MIXTURE = sm.Mixture.sparse(0.25, 0.5, weights=[0.7, 0.3])
HUBER = "Piecewise(((1 - z)**2/2, Abs(1 - z) < t), (t*Abs(1 - z) - t**2/2, True))"


def alphas(count):
    return np.linspace(0.1, 6, count)


def curve(count, mixture=MIXTURE, loss="logistic", penalty="lasso", lam=0.1, **params):
    return sm.Model(mixture, loss, penalty, params=params).solve(alphas(count), lam)


def clusters(count):
    random = np.random.default_rng(0)
    means = random.standard_normal((count, 2 * count)) / np.sqrt(2 * count)
    return sm.Mixture.isotropic(means @ means.T, random.uniform(0.2, 1, count), labels=np.arange(count) % 2)


def diagonal(d):
    random = np.random.default_rng(0)
    return sm.Mixture.diagonal(random.standard_normal((2, d)) / np.sqrt(d), random.uniform(0.2, 2, (2, d)))


# Name: the job, and its usual size.
JOBS = {
    "curve, points": (curve, 200),
    "grid, points": (lambda n: curve(1000, lam=np.geomspace(1e-3, 1, n // 1000)[:, None]), 100_000),
    "typed loss, points": (lambda n: curve(n, loss=HUBER, penalty="Abs(w) + w**2/5", t=0.5), 200),
    "curved piecewise loss, points": (lambda n: curve(n, loss="Max(0, 1 - z)**3"), 200),
    "lam=0, points": (lambda n: curve(n, lam=0), 200),
    "lam=inf, points": (lambda n: curve(n, penalty="ridge", lam=np.inf), 200),
    "optimal lam, points": (lambda n: sm.Model(MIXTURE, "logistic", "lasso").optimal_lam(alphas(n)), 200),
    "sweep of a variance, points": (
        lambda n: sm.Model(MIXTURE, "logistic", "lasso").sweep({"blocks[0].variance": alphas(n) / 3}, 2, 0.1),
        200,
    ),
    "Student-t, points": (lambda n: curve(n, MIXTURE.with_scale(stats.invgamma(2, scale=2))), 200),
    "20-point curve, clusters": (lambda n: curve(20, clusters(n)), 20),
    "20-point curve, diagonal coordinates": (lambda n: curve(20, diagonal(n)), 10_000),
    "one point, digits": (lambda n: sm.Model(MIXTURE, "hinge", "lasso").solve(2, 0.1, digits=n), 50),
}
COMMANDS = [
    "--help",
    "curve --loss logistic --penalty lasso --alpha 0.1:6:200",
    "curve --loss logistic --penalty lasso --alpha 0.1:6:200 --plot curve.png",
    "curve --loss logistic --alpha 0.1:6:1000 --lam 0.001:1:100:log --output grid.csv",
    "curve --loss Max(0,1-z)**2 --alpha 0.1:6:200",
    "curve --lam optimal --penalty lasso --alpha 0.1:6:200",
    "curve --clusters 5 --loss cross_entropy --alpha 0.5:6:12",
    "derive --loss hinge --penalty lasso --format latex",
    "check --loss hinge --penalty lasso",
    "regenerate --check",
]


def measure(name, size):
    """Seconds for the first call and for a later one, and the peak memory in MB."""
    times = []
    while len(times) < 2 or (len(times) < 6 and sum(times) < 3):
        start = process_time()
        JOBS[name][0](size)
        times.append(process_time() - start)
    return times[0], min(times[1:]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def in_fresh_process(*arguments, folder=None):
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.run(
        [sys.executable, *arguments], env=environment, cwd=folder, capture_output=True, check=True
    ).stdout


if __name__ == "__main__" and sys.argv[1:]:
    print(*measure(sys.argv[1], int(sys.argv[2])))
elif __name__ == "__main__":
    print(f"{'':38}{'size':>9}{'first call':>12}{'later calls':>13}{'in curves':>11}{'peak':>9}")
    unit = None
    for name, (_, usual) in JOBS.items():
        for size in (usual, 10 * usual):
            first, later, peak = map(float, in_fresh_process(__file__, name, str(size)).split())
            unit = unit or later
            print(f"{name:38}{size:9,}{first:10.3f} s{later:11.3f} s{later / unit:11.1f}{peak:6.0f} MB", flush=True)
    with TemporaryDirectory() as folder:
        for command in COMMANDS:
            start = perf_counter()
            in_fresh_process("-m", "saddlemix", *command.split(), folder=folder)
            print(f"{perf_counter() - start:5.2f} s  saddlemix {command}", flush=True)
