"""Seeded combinations of the documented features, as plain data. `recorded.py` runs them."""

from itertools import count
from math import inf

import numpy as np

LOSSES = ["square", "logistic", "hinge", "squared_hinge", "exponential"]
TYPED_LOSSES = [
    "Max(0, t - z)**2",
    "Max(0, 1 - z, 1 - 3*z)",
    "Piecewise(((1 - z)**2/2, Abs(1 - z) < t), (t*Abs(1 - z) - t**2/2, True))",
    "log(cosh(1 - z))",
]
PENALTIES = ["ridge", "ridge", "lasso", "elastic_net"]
TYPED_PENALTIES = ["Abs(w) + g*w**2", "Max(w, -2*w)", "Piecewise((w**2/2, w >= 0), (oo, True))", "Abs(w)**1.5"]
PARAMETERS = {TYPED_LOSSES[0]: "t", TYPED_LOSSES[2]: "t", TYPED_PENALTIES[0]: "g", "elastic_net": "l1_ratio"}
KINDS = ["isotropic", "opposite", "orthogonal", "sparse", "blocks", "diagonal", "dense", "from_data"]
JOBS = {
    "finite": 26,
    "lam=0": 15,
    "lam=inf": 11,
    "alpha=inf": 11,
    "sweep": 10,
    "optimal_lam": 8,
    "threshold": 5,
    "digits": 4,
    "general": 2,
    "bayes_error": 2,
    "theory": 6,
}
MEASURES = ["confusion", "auc", "balanced_error"]
TWO_CLASS_MEASURES = ["calibration", "calibration_error", "margin_cdf"]
LAWS = ["train_margin_cdf", "weight_cdf", "true_positive_rate"]


def combinations(wanted):
    """The first `wanted` that are not slow, and how many were left out."""
    kept = []
    for number in count():
        if not is_slow(case := {"number": number, **combination(np.random.default_rng(number))}):
            kept.append(case)
        if len(kept) == wanted:
            return kept, number + 1 - wanted


def is_slow(case):
    """Whether it is of a kind that can take many seconds. No clock decides, so every machine draws the same."""
    job, classes, model, extras = case["job"], case.get("classes", 2), case.get("model", {}), case.get("with", {})
    kind, loss, penalty = case.get("mixture", {}).get("kind"), model.get("loss"), model.get("penalty", "ridge")
    dense, many = kind in ("dense", "from_data"), classes > 2 or loss == "cross_entropy"
    sampled, curved = (dense or many) and penalty != "ridge", penalty == "Abs(w)**1.5"
    large, student = classes == 4 and kind != "orthogonal", "nu" in extras.get("scale", {})
    searching = job in ("optimal_lam", "general")
    return (
        (sampled and (searching or curved or large))
        or (sampled and dense and job in ("lam=inf", "sweep"))
        or (classes > 2 and job == "lam=0" and penalty in TYPED_PENALTIES)
        or (classes > 2 and searching and loss == "cross_entropy" and (dense or large or "scale" in extras))
        or (student and (dense or many or curved or isinstance(loss, dict)))
        or (student and "calibration_error" in case.get("measures", []))
        or (job == "threshold" and large)
        or (job == "digits" and loss == "logistic" and "label_noise" in extras)
    )


def combination(rng):
    job = str(rng.choice(list(JOBS), p=np.array(list(JOBS.values())) / 100))
    if job == "theory":
        return _theory(rng)
    scalar = job == "digits"
    classes = 2 if scalar else _pick(rng, [2, 2, 2, 2, 2, 3, 3, 4])
    kinds = KINDS[:5] if scalar else KINDS[:3] if job == "bayes_error" else KINDS
    case = {"job": job, "classes": classes, "mixture": _mixture(rng, _pick(rng, kinds), classes)}
    if job == "bayes_error":
        case["mixture"]["variance"] = _scattered(rng, 0.2, 2)
        return case | {"alpha": _scattered(rng, 0.3, 8, 2)}
    case["with"] = _extensions(rng, case["mixture"])
    if job == "threshold":
        return case | {"fit_bias": bool(rng.random() < 0.7)}
    case["model"] = _model(rng, classes, many=classes > 2 or (not scalar and rng.random() < 0.06))
    alpha, lam = [_scattered(rng, 0.2, 1.5), _scattered(rng, 2, 20)], _scattered(rng, 1e-3, 5, 2)
    if job in ("digits", "general"):
        alpha, lam = _scattered(rng, 0.5, 5), _scattered(rng, 0.02, 0.5)
    case["alpha"] = inf if job == "alpha=inf" else alpha
    if job == "optimal_lam":
        return case
    case["lam"] = {"lam=0": 0, "lam=inf": inf, "alpha=inf": 0.1}.get(job, lam)
    if job == "digits":
        return case | {"digits": _pick(rng, [20, 30])}
    if job == "sweep":
        case["values"] = {_pick(rng, _sweepable(case)): _scattered(rng, 0.05, 0.45, 2)}
    # One time in ten, a measure may be one that the model has to refuse.
    anything, many = rng.random() < 0.1, case["model"]["loss"] == "cross_entropy" or classes > 2
    measures = MEASURES + TWO_CLASS_MEASURES * (anything or classes == 2)
    measures += LAWS * (anything or not (many or case["mixture"]["kind"] in ("dense", "from_data")))
    measures += ["false_positive_rate"] * (anything or (not many and case["mixture"]["kind"] == "sparse"))
    return case | {"measures": sorted(rng.choice(measures, 3, replace=False).tolist())}


def _mixture(rng, kind, classes):
    if classes > 2 and kind in ("opposite", "sparse"):
        kind = "orthogonal"
    if kind == "from_data":
        y = np.arange(15 * classes) % classes
        X = rng.normal(size=(len(y), 3)) + rng.normal(size=(classes, 3))[y] / 2
        return {"kind": kind, "X": X.round(2).tolist(), "y": y.tolist(), "clusters": _pick(rng, [1, "auto"])}
    clusters = classes + (kind not in ("opposite", "sparse") and rng.random() < 0.25)
    spec = {"kind": kind, "labels": [k % classes for k in range(clusters)]}
    if rng.random() < 0.7:
        spec["weights"] = _shares(rng, clusters)

    def variance():
        return _scattered(rng, 0.2, 3, clusters if rng.random() < 0.6 else None)

    def squares(size, rank):
        factor = rng.integers(-8, 9, (size, rank)) / 8
        return (factor @ factor.T).tolist()

    def means(size):
        return (rng.normal(size=(clusters, size)) / np.sqrt(size)).round(2).tolist()

    match kind:
        case "isotropic":
            return spec | {"gram": squares(clusters, clusters), "variance": variance()}
        case "opposite":
            return spec | {"variance": variance()}
        case "orthogonal":
            return spec | {"clusters": clusters, "variance": variance()}
        case "sparse":
            return spec | {"fraction": _scattered(rng, 0.1, 0.6), "variance": variance(), "background": variance()}
        case "blocks":
            listed = {"entries": np.transpose(means(2)).tolist(), "chances": _shares(rng, 2)}
            second = _pick(rng, [{"gram": squares(clusters, 0)}, {"gram": squares(clusters, 1)}, listed])
            parts = zip(_shares(rng, 2), [{"gram": squares(clusters, 3)}, second], strict=True)
            return spec | {"blocks": [{"fraction": p, "variance": variance(), **law} for p, law in parts]}
        case "diagonal":
            return spec | {"means": means(3), "variances": _scattered(rng, 0.2, 3, (clusters, 3))}
        case "dense":
            return spec | {"means": means(3), "covariances": [squares(3, 5) for _ in range(clusters)]}


def _extensions(rng, mixture):
    options = {
        "label_noise": _scattered(rng, 0.02, 0.3),
        "scale": _pick(rng, [{"values": _scattered(rng, 0.3, 3, 2), "weights": _shares(rng, 2)}] * 3 + [{"nu": 6}]),
    }
    if "labels" in mixture:
        options["test_weights"] = _shares(rng, len(mixture["labels"]))
    return {name: value for name, value in options.items() if rng.random() < 0.2}


def _model(rng, classes, many):
    losses = ["square", "cross_entropy"][classes == 2 :] if many else LOSSES * 2 + TYPED_LOSSES
    loss, penalty = _pick(rng, losses), _pick(rng, PENALTIES * 3 + TYPED_PENALTIES)
    model = {"loss": loss, "penalty": penalty, "params": _params(rng, loss, penalty)}
    if not many and rng.random() < 0.08:
        model["loss"] = {"0": loss, "1": _pick(rng, ["hinge", "square", "logistic"])}
    if rng.random() < 0.25:
        model["class_weight"] = _pick(rng, ["balanced", {"1": _scattered(rng, 0.3, 3)}])
    return model | {"fit_bias": bool(rng.random() < 0.75)}


def _params(rng, *functions):
    return {PARAMETERS[text]: _scattered(rng, 0.3, 0.9) for text in functions if text in PARAMETERS}


def _sweepable(case):
    names = ["variance_factor", "signal", "weights[0]", "label_noise", "class_weight[0]", *case["model"]["params"]]
    if case["mixture"]["kind"] in ("isotropic", "opposite", "orthogonal"):
        names += ["variance", "variance[1]"]
    if case["mixture"]["kind"] in ("sparse", "blocks"):
        names += ["blocks[0].variance", "blocks[0].fraction"]
    return names


def _theory(rng):
    """The manual's two examples, an attack on a mixture and regression on a teacher, with other inputs."""
    case = {"job": "theory", "alpha": _scattered(rng, 0.5, 6, 2), "lam": _scattered(rng, 0.02, 1)}
    if rng.random() < 0.4:
        inputs = {"p": _shares(rng, 2), "Theta": [_scattered(rng, 0.5, 3), 0], "noise": _scattered(rng, 0.02, 1)}
        return case | {"loss": _pick(rng, ["z**2/2", "Abs(z)"]), "penalty": "lasso", "inputs": inputs}
    mixture = _mixture(rng, _pick(rng, ["opposite", "sparse", "diagonal"]), 2)
    functions = {"loss": _pick(rng, ["logistic", "squared_hinge"]), "penalty": "ridge"}
    return case | functions | {"mixture": mixture, "inputs": {"eps": _scattered(rng, 0.01, 0.1)}}


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _scattered(rng, low, high, size=None):
    """Log-uniform numbers of two digits."""
    values = np.exp(rng.uniform(np.log(low), np.log(high), size))
    return np.vectorize(lambda value: float(f"{value:.2g}"))(values).tolist()


def _shares(rng, size):
    return ((2 + rng.multinomial(20 - 2 * size, rng.dirichlet(np.ones(size)))) / 20).tolist()
