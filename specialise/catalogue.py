"""The built-in losses and penalties. Add a line, and run `saddlemix regenerate`."""

from saddlemix.problem.formula import Entry, Setting

LOSSES = {
    "square": Entry("(1 - z)**2/2"),
    "logistic": Entry("log(1 + exp(-z))"),
    "hinge": Entry("Max(0, 1 - z)"),
    "squared_hinge": Entry("Max(0, 1 - z)**2"),
    "exponential": Entry("exp(-z)"),
    "cross_entropy": Entry("log(Sum(exp(h))) - Sum(y*h)"),
}

PENALTIES = {
    "ridge": Entry("w**2/2"),
    "lasso": Entry("Abs(w)"),
    "elastic_net": Entry(
        "l1_ratio*Abs(w) + (1 - l1_ratio)*w**2/2", {"l1_ratio": Setting(default=0.5, lowest=0, highest=1)}
    ),
    "group_lasso": Entry("sqrt(Sum(w**2))"),
}
