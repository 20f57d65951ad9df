"""Report every change from the results in recorded.jsonl, through the public interface. The exit code is 1 on any."""

import argparse
import json
import runpy
import sys
from functools import cache
from pathlib import Path
from time import process_time

import mpmath as mp
import numpy as np
import sympy as sp
from combinations import JOBS, combinations
from scipy import stats
from threadpoolctl import threadpool_limits

import saddlemix as sm
from saddlemix.specialise import Theory, on_mixture

FILE = Path(__file__).with_suffix(".jsonl")
FIVE = ("test_error", "train_error", "train_loss", "free_energy", "nonzero_fraction")
FIELDS = (*FIVE, "class_errors", "m", "Q", "V", "bias")
CALLS = {
    "calibration": lambda found: found.calibration([0.3, 0.8]),
    "margin_cdf": lambda found: found.margin_cdf([-0.45, 0.25, 1.15]),
    "train_margin_cdf": lambda found: found.margin_cdf([-0.45, 0.25, 1.15], train=True),
    "weight_cdf": lambda found: found.weight_cdf([-0.4, 0, 0.6]),
}
# A tolerance is absolute, and relative for values above 1.
TOLERANCE = 1e-7
LOOSER = {"calibration_error": 1e-5, "log_lam": 1e-2}  # a rule across kinks, and the place of a flat minimum
# Multiples of `Solution.accuracy`. Both runs may be off, and it is an estimate for the five observables alone.
SAMPLING = dict.fromkeys(FIVE, 4)
OTHER_SAMPLING = 20


def mixture_of(case):
    arguments = dict(case["mixture"])
    if "blocks" in arguments:
        arguments["blocks"] = [sm.Block(**block) for block in arguments["blocks"]]
    mixture = getattr(sm.Mixture, arguments.pop("kind"))(**arguments)
    for name, value in case.get("with", {}).items():
        if name != "scale":
            mixture = getattr(mixture, f"with_{name}")(value)
        elif "nu" in value:
            mixture = mixture.with_scale(stats.invgamma(value["nu"] / 2, scale=value["nu"] / 2))
        else:
            mixture = mixture.with_scale(**value)
    return mixture


def results_of(case):
    """Each result as nested lists of numbers, or the name of what it raised."""
    results = _attempt(_results, case)
    return {"call": results} if isinstance(results, str) else results


def _attempt(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:  # a crash is a result too
        return type(error).__name__


def _results(case):
    job = case["job"]
    if job == "theory":
        return _theory_results(case)
    mixture = mixture_of(case)
    if job == "threshold":
        return {"threshold": _listed(sm.separability_threshold(mixture, fit_bias=case["fit_bias"]))}
    if job == "bayes_error":
        return {"bayes_error": _listed(sm.bayes_error(mixture, case["alpha"]))}
    model = sm.Model(mixture, **case["model"])
    if job == "optimal_lam":
        found = model.optimal_lam(case["alpha"], on_failure="nan")
        with np.errstate(divide="ignore"):
            results = {"log_lam": np.log(found.lam), "test_error": found.test_error, "accuracy": found.accuracy}
        return {name: _listed(values) for name, values in results.items()}
    if job == "digits":
        found = model.solve(case["alpha"], case["lam"], digits=case["digits"])
        return {name: [mp.nstr(x, case["digits"]) for x in np.ravel(getattr(found, name))] for name in FIELDS}
    if job == "sweep":
        found = model.sweep(case["values"], case["alpha"], case["lam"], on_failure="nan")
    else:
        solver = "general" if job == "general" else "generated"
        found = model.solve(case["alpha"], case["lam"], solver=solver, on_failure="nan")
    return {name: _attempt(_measured, found, name) for name in (*FIELDS, "accuracy", *case["measures"])}


def _measured(found, name):
    return _listed(CALLS[name](found) if name in CALLS else getattr(found, name))


def _theory_results(case):
    if "mixture" in case:
        (energy, inputs), own = on_mixture(mixture_of(case)), ("P", "b")
        P, P_hat, eps = sp.symbols("P P_hat eps", positive=True)
        energy = energy.with_pair(P, P_hat, coupling=-P_hat * P / 2, positive=True).with_terms(
            loss=energy.loss.with_arguments(M=lambda margin: margin - eps * sp.sqrt(P)),
            penalty=energy.penalty.with_arguments(a=lambda curvature: curvature + P_hat),
        )
    else:
        energy, inputs, own = _teacher(), {}, ("m", "Q", "V", "distance")
    theory = Theory(energy, case["loss"], case["penalty"])
    found = theory.solve(alpha=case["alpha"], lam=case["lam"], **inputs, **case["inputs"])
    return {name: _listed(found[name]) for name in (*own, "train_loss", "free_energy", "nonzero_fraction")}


@cache
def _teacher():
    return runpy.run_path(str(FILE.parents[1] / "examples" / "teacher_student.py"))["energy"]


def _listed(values):
    return np.vectorize(lambda value: float(f"{value:.10g}"))(np.asarray(values, dtype=float)).tolist()


def changes(case, recorded, results):
    """A line for each result that differs from the recorded one by more than its accuracy."""
    if "call" in recorded or "call" in results:
        before, after = (each.get("call", "numbers") for each in (recorded, results))
        return [] if before == after else [f"{before} -> {after}"]
    found = {name: _change(case, name, recorded, results[name]) for name in recorded if name != "accuracy"}
    return [f"{name}: {change}" for name, change in found.items() if change]


def _change(case, name, recorded, after):
    before = recorded[name]
    if isinstance(before, str) or isinstance(after, str):
        return None if before == after else f"{before} -> {after}"
    if np.shape(before) != np.shape(after):
        return f"shape {np.shape(before)} -> {np.shape(after)}"
    tolerances = np.broadcast_to(_tolerance(case, name, recorded), np.shape(before)[::-1]).T
    with mp.workdps(50):
        for place in np.ndindex(np.shape(before)):
            old, new = np.asarray(before)[place].item(), np.asarray(after)[place].item()
            allowed = tolerances[place] * max(1, abs(mp.mpf(old))) if mp.isfinite(mp.mpf(old)) else 0
            if str(old) != str(new) and not abs(mp.mpf(new) - mp.mpf(old)) <= allowed:
                return f"{old} -> {new}" + f" at {list(place)}" * bool(place)
    return None


def _tolerance(case, name, recorded):
    """For each point. Only the recorded accuracy counts, so that a coarser result cannot excuse itself."""
    if case["job"] == "digits":
        return 10.0 ** (2 - case["digits"])
    if case["job"] in ("threshold", "bayes_error") and case["classes"] > 2:
        return 1e-4
    sampling = SAMPLING.get(name, OTHER_SAMPLING) * np.nan_to_num(recorded.get("accuracy", 0))
    return LOOSER.get(name, TOLERANCE) + (np.sqrt(sampling) if name == "log_lam" else sampling)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int, help="run only these combinations")
    parser.add_argument("--job", choices=list(JOBS), help="run only this kind")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="run only one in N")
    parser.add_argument("--record", action="store_true", help="keep the results of those that changed")
    parser.add_argument("--draw", type=int, metavar="N", help="replace the file with N combinations, and record them")
    parser.add_argument("--file", type=Path, default=FILE)
    options = parser.parse_args(arguments)
    if options.draw:
        cases, left_out = combinations(options.draw)
        print(f"Left out {left_out} slow combinations.")
        _write(options.file, [{"case": case, "results": results_of(case)} for case in cases])
        return 0

    rows = [json.loads(line) for line in options.file.read_text(encoding="utf-8").splitlines()]
    chosen = [row for row in rows if not options.numbers or row["case"]["number"] in options.numbers]
    chosen = [row for row in chosen if options.job in (None, row["case"]["job"])][:: options.every]
    if not chosen:
        parser.error("No recorded combination matches.")
    changed = 0
    for row in chosen:
        results = results_of(row["case"])
        if lines := changes(row["case"], row["results"], results):
            print(json.dumps(row["case"]), *lines, sep="\n    ", flush=True)
            row["results"], changed = results, changed + 1
    print(f"{changed} of {len(chosen)} combinations changed, in {process_time():.0f} s.")
    if options.record:
        _write(options.file, rows)
    return int(changed > 0 and not options.record)


def _write(path, rows):
    draft = path.with_suffix(".draft")
    draft.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows), encoding="utf-8")
    draft.replace(path)


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(main())
