"""What is printed is what is solved: the text and the LaTeX, read back and evaluated at the solver's root."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from strategies import OF_ONE_NUMBER, examples, losses, penalties, points, recipes
from typer.testing import CliRunner

import saddlemix as sm
from saddlemix.checks.printed import line_by_line
from saddlemix.checks.report import Comparison
from saddlemix.checks.roots import Root
from saddlemix.cli import app
from saddlemix.specialise import Equations
from saddlemix.witnesses.printed.evaluation import Scope
from saddlemix.witnesses.printed.latex import read_latex
from saddlemix.witnesses.printed.tree import Call, Line, Name

# Far nodes overflow, and weigh 0.
pytestmark = pytest.mark.filterwarnings(r"ignore::RuntimeWarning:saddlemix\.witnesses\.printed")

inf = np.inf
POINT, FITTED, UNFITTED, STRONG, POPULATION = (2, 0.3), (0.6, 0), (12, 0), (2, inf), (inf, 0.3)
EVERYWHERE = [POINT, FITTED, UNFITTED, STRONG, POPULATION]
POSITIVE = "Piecewise((w**2/2, w >= 0), (oo, True))"

OPPOSITE = sm.Mixture.opposite(0.5)
BALANCED = sm.Mixture.opposite([0.5, 0.8]).with_test_weights([0.3, 0.7])
UNEVEN = sm.Mixture.isotropic([[1, 0.2], [0.2, 2]], [0.5, 1.5], weights=[0.6, 0.4])
BLOCKS = sm.Mixture.blocks(
    [sm.Block(0.4, [0.5, 1], [[1, 0.2], [0.2, 1]]), sm.Block(0.6, 1, entries=[[1, -1], [0, 0.5]])], weights=[0.6, 0.4]
)
DIAGONAL = sm.Mixture.diagonal(
    [[1, 0.2, 0], [-0.5, 0, 0.4], [0, -0.7, 0.1]], [[1, 2, 0.4], [0.5, 1, 1], [0.7, 0.3, 2]], labels=[1, -1, -1]
)
ALIKE = sm.Mixture.orthogonal(3, 0.5)
SPREAD = sm.Mixture.orthogonal(3, [0.3, 0.6, 1])
UNEQUAL = sm.Mixture.orthogonal(3, [0.3, 0.6, 1], weights=[0.5, 0.3, 0.2])
COVARIANCES = np.array([[[2, 1], [1, 1]], [[1, 0], [0, 3]], [[1, -0.3], [-0.3, 0.5]]])
DENSE = sm.Mixture.dense([[1, 0.3], [-0.4, 1]], COVARIANCES[:2], weights=[0.6, 0.4])
DENSE_THREE = sm.Mixture.dense([[1, 0.3], [-0.4, 1], [0, -1]], COVARIANCES, weights=[0.5, 0.3, 0.2])


def assert_holds(model, point, *, unevaluated=()):
    """Every line of both formats holds, and none but these is skipped."""
    for form, findings in line_by_line(model, *point).items():
        compared = [finding for finding in findings if isinstance(finding, Comparison)]
        assert [finding for finding in compared if not finding.passed] == [], form
        assert {finding.quantity for finding in findings if finding not in compared} <= set(unevaluated), form
        assert {"m", "Q", "test_error"} <= {finding.quantity for finding in findings}, form


def test_the_latex_of_the_command_gives_the_solvers_numbers():
    latex = CliRunner().invoke(app, ["derive", "--loss", "logistic", "--format", "latex"]).stdout
    found = sm.Model(OPPOSITE, "logistic").solve(2, 0.1)
    root = {"m": found.m[0, 0], "Q": found.Q[0, 0, 0], "V": found.V[0, 0, 0]}
    inputs = {"alpha": 2, "lam": 0.1, "Delta": 0.5, "Theta": 1}
    scope = Scope(read_latex(latex)[0], inputs | root, {"xi": 1})
    assert scope.value(Name("train_loss")).mean() == pytest.approx(0.175196, abs=5e-7)
    for name, printed in {"f": "free_energy", "test_error": "test_error", "train_error": "train_error"}.items():
        assert scope.value(Name(name)).mean() == pytest.approx(getattr(found, printed), rel=1e-8)
    assert len(scope.claims) == 3
    for line in scope.claims:
        assert scope.value(line.right).mean() == pytest.approx(scope.value(line.left).mean(), rel=1e-8, abs=1e-12)


@pytest.mark.parametrize(
    ("mixture", "loss", "penalty"),
    [
        (OPPOSITE, "square", "ridge"),
        (UNEVEN, "logistic", "lasso"),
        (BLOCKS, "hinge", "elastic_net"),
        (DIAGONAL, "squared_hinge", "lasso"),
        (BALANCED, "exponential", "ridge"),
        (BALANCED, "log(cosh(1 - z))", "Abs(w)**1.5"),
        (DIAGONAL, "logistic", POSITIVE),
    ],
)
def test_two_classes_everywhere(mixture, loss, penalty):
    for point in EVERYWHERE:
        assert_holds(sm.Model(mixture, loss, penalty), point)


@pytest.mark.parametrize(
    "model",
    [
        sm.Model(BLOCKS.with_label_noise(0.1).with_scale([0.5, 2]), "hinge", class_weight={1: 2}),
        sm.Model(UNEVEN, {1: "Max(0, t - z)**2", -1: "logistic"}, params={"t": 2}, fit_bias=False),
        sm.Model(UNEVEN.with_label_noise(1), "square"),
        sm.Model(replace(DIAGONAL, weights=np.array([0.5, 0.5, 0])), "square", "lasso"),
        sm.Model(sm.Mixture.diagonal([[1, 0.3], [-1, 0.3]], [[1, 0], [2, 0]]), "square"),
        sm.Model(sm.Mixture.sparse(0.2, 0.3), "Abs(1 - z)**1.5", "w*log(w) if w > 0 else oo"),
        sm.Model(ALIKE.with_label_noise(0.2).with_scale([0.5, 2]), "cross_entropy"),
        sm.Model(UNEQUAL.with_label_noise(0.1).with_test_weights([0.2, 0.3, 0.5]), "square", class_weight="balanced"),
        sm.Model(sm.Mixture.orthogonal(4, 0.5, weights=[0.1, 0.2, 0.3, 0.4]).with_label_noise(0.1), "square"),
        sm.Model(replace(DIAGONAL, classes=np.arange(3), class_index=np.arange(3)), "square", fit_bias=False),
        sm.Model(sm.Mixture.blocks([sm.Block(1, 0.5, entries=np.eye(3))]), "square", "lasso"),
        sm.Model(
            sm.Mixture.blocks([sm.Block(0.3, [1, 2, 1], np.eye(3)), sm.Block(0.7, 0.5, entries=np.eye(3))]), "square"
        ),
        sm.Model(UNEVEN, "cross_entropy", "g*w**2 + Max(0, w)", params={"g": 0.3}),
        sm.Model(DENSE.with_label_noise(0.1), "logistic", class_weight={1: 2}),
        sm.Model(sm.Mixture.dense(np.eye(2, 3), np.pad(COVARIANCES[:2], ((0, 0), (0, 1), (0, 1)))), "hinge"),
        sm.Model(DENSE, "Max(0, t - z)**2", "t*Abs(w) + w**2", params={"t": 0.5}),
        sm.Model(DENSE_THREE.with_scale([0.5, 2]), "square", class_weight="balanced"),
        sm.Model(DENSE_THREE, "cross_entropy", fit_bias=False),
        sm.Model(DENSE_THREE, "cross_entropy", "elastic_net"),
    ],
    ids=lambda model: re.sub(r"\W+", " ", repr(model))[14:90],
)
def test_features_of_the_data(model):
    assert_holds(model, POINT)


@pytest.mark.parametrize(
    ("mixture", "loss", "penalty"),
    [
        (ALIKE, "square", "ridge"),
        (SPREAD, "square", "ridge"),
        (UNEQUAL, "square", "elastic_net"),
        (ALIKE, "cross_entropy", "lasso"),
        (SPREAD, "cross_entropy", "ridge"),
    ],
)
def test_many_classes_everywhere(mixture, loss, penalty):
    for point in EVERYWHERE:
        assert_holds(sm.Model(mixture, loss, penalty), point)


@pytest.mark.parametrize(
    ("mixture", "loss", "penalty", "options"),
    [
        pytest.param(OPPOSITE, "Max(0, 1 - z, 1 - 3*z)", "ridge", {}, id="a kink at 0"),
        pytest.param(UNEVEN, "Max(0, 1 - z, 1 - 3*z)", "3*w**2", {}, id="a kink that holds the bias"),
        pytest.param(BALANCED, "Max(0, -z)**2 + Max(0, 1 - z)", "ridge", {}, id="curved on one side"),
        pytest.param(BALANCED, "(1 - z)**2 + Max(0, z)**2", "ridge", {}, id="two curvatures"),
        pytest.param(BALANCED, "Abs(z)**1.5 - z", "ridge", {}, id="an infinite curvature"),
        pytest.param(BALANCED, "3*Max(0, z)**1.5 + Max(0, -z)**1.5 - z", "ridge", {}, id="two sizes of a power"),
        pytest.param(BALANCED, "logistic", "Max(0, w)**4 + Min(0, w)**2", {}, id="two powers of w"),
        pytest.param(BALANCED, "square", "Max(0, w)**2 + Max(0, -w)", {}, id="a kink on one side of w"),
        pytest.param(UNEVEN, "logistic", "ridge", {"class_weight": "balanced"}, id="class weights"),
        pytest.param(UNEVEN, "hinge", "ridge", {"fit_bias": False}, id="no bias"),
        pytest.param(OPPOSITE, "hinge", "ridge", {}, id="a flat bias at 0"),
        pytest.param(BALANCED, "hinge", "lasso", {}, id="a flat bias alone"),
        pytest.param(UNEVEN, "hinge", "Max(0, Abs(w) - 1)", {}, id="least on an interval"),
        pytest.param(DIAGONAL, "hinge", "(w - 1)**2 + 1", {}, id="least at one point"),
        pytest.param(ALIKE, "cross_entropy", "Abs(w)**1.5", {}, id="many classes, a power"),
        pytest.param(ALIKE, "cross_entropy", "Abs(w)**2.5", {}, id="many classes, a power above 2"),
        pytest.param(UNEQUAL, "cross_entropy", "ridge", {}, id="many classes, the bias alone"),
        pytest.param(UNEQUAL, "square", "ridge", {"fit_bias": False}, id="many classes, no bias"),
        pytest.param(UNEQUAL, "square", "Max(0, Abs(w) - 1)", {}, id="many classes, an interval"),
    ],
)
def test_each_form_of_an_infinite_penalty(mixture, loss, penalty, options):
    assert_holds(sm.Model(mixture, loss, penalty, **options), STRONG)


def test_a_steep_power_on_many_classes():
    """The response of w⁴ is infinite at 0, and too wild for a sampled mean."""
    assert_holds(sm.Model(ALIKE, "cross_entropy", "w**4"), STRONG, unevaluated=["m", "V"])


def test_a_kink_at_0_keeps_its_direction_under_an_infinite_penalty():
    (text, _) = line_by_line(sm.Model(OPPOSITE, "Max(0, 1 - z, 1 - 3*z)"), *STRONG).values()
    assert {finding.quantity: finding.value for finding in text}["test_error"] == pytest.approx(0.105025, abs=5e-7)


@pytest.mark.parametrize("loss", ["hinge", "Max(0, 1 - z, -1 - 2*z)", "Max(0, 1 - z, -2*z - 1/2)"])
def test_tails_fix_a_flat_bias_of_order_one(loss):
    assert_holds(sm.Model(BALANCED, loss), STRONG, unevaluated=["f"])  # b/ε cancels in it, and takes all its digits


def test_tails_fix_a_flat_bias_that_vanishes_too():
    """With equal spreads the condition's leading terms cancel, so it is solved here at a unit that doubles can hold."""
    model = sm.Model(sm.Mixture.diagonal([[1, 0.5], [-0.2, 0]], 1), "hinge")
    equations, unit = model.equations(lam=inf), 1e-5
    found = model.solve(2, 1 / unit)
    root = {"Q": found.Q[0, 0, 0] / unit**2, "V": found.V[0, 0, 0] / unit, "alpha": 2, "lam": 1 / unit}
    lines = read_latex(equations.latex())[0]
    (condition,) = (line.right for line in lines if line.left == 0)

    def residual(shift):
        given = {**equations.values, **root, "m": found.m[:, 0] / unit, "b": found.bias[0] / unit + shift}
        return Scope(lines, given, {}).value(condition).mean()

    assert residual(-1e-3) > 0 > residual(1e-3)


@examples(0.3)
@given(recipes(student=False), losses(), penalties(), points, st.sampled_from([None, 0, inf, "alpha"]))
def test_random_typed_functions(recipe, loss, penalty, point, limit):
    """A distribution of scales is shown as a long list of them."""
    model = recipe.model(loss, penalty)
    point = {None: point, "alpha": (inf, point[1])}.get(limit, (point[0], limit))
    try:
        found = line_by_line(model, *point)
    except sm.InputError, sm.ConvergenceError:  # the model has no such limit, or W is 0
        assume(False)
    for findings in found.values():
        assert [finding for finding in findings if isinstance(finding, Comparison) and not finding.passed] == []


@pytest.mark.parametrize(
    "names",
    [("E", "I"), ("t1", "t_1"), ("δ", "delta"), ("k", "G"), ("theta", "lambda"), ("x", "d"), ("kappa", "κ")],
    ids=" ".join,
)
def test_parameters_cannot_be_mistaken_for_anything(names):
    first, second = names
    loss, params = f"log(1 + exp({first} - z))", {first: 0.7, second: 0.4}
    assert_holds(sm.Model(UNEVEN, loss, f"exp(1)*{second}*w**2", params=params, class_weight={1: 2}), POINT)


def test_a_parameter_of_a_limit_is_not_taken_for_one_of_our_symbols():
    model = sm.Model(SPREAD, "square", "Piecewise((lam*w**2, w >= -V), (oo, True))", params={"lam": 3, "V": 0.5})
    assert_holds(model, POPULATION)


def misprinted(monkeypatch, edit):
    """`edit` changes the characters of both formats."""
    for method in ("__str__", "latex"):
        honest = getattr(Equations, method)
        monkeypatch.setattr(Equations, method, lambda self, honest=honest: edit(honest(self)))


def failures(model, point):
    found = line_by_line(model, *point)
    return {form for form, findings in found.items() if any(getattr(f, "passed", True) is False for f in findings)}


@pytest.mark.parametrize(
    ("model", "point"),
    [
        (sm.Model(UNEVEN, "logistic", "lasso"), POINT),
        (sm.Model(UNEVEN, "square", class_weight="balanced"), STRONG),
        (sm.Model(UNEQUAL, "square"), POINT),
        (sm.Model(DENSE, "square"), POINT),
    ],
    ids=["integrals", "a limit", "many classes", "dense"],
)
def test_no_line_goes_unchecked(monkeypatch, model, point):
    equations = model.equations(**({"lam": inf} if point == STRONG else {}))
    monkeypatch.setattr(sm.Model, "equations", lambda *_, **__: equations)
    text, latex = str(equations), equations.latex()
    monkeypatch.setattr(Equations, "latex", lambda _: latex)
    for line in re.findall(r"^  \S.*(?:\n {6}.*)*", text, flags=re.M):
        left, right = line.split(" = ", 1)
        wrong = text.replace(f"{line}\n", f"{left} = 1.01*({right}) + 0.01{'*rho[k]' * ('[k]' in left)}\n")
        monkeypatch.setattr(Equations, "__str__", lambda _, wrong=wrong: wrong)
        assert failures(model, point) == {"text"}, line


@pytest.mark.parametrize(
    ("model", "point", "text", "latex"),
    [
        (sm.Model(OPPOSITE, "hinge"), POINT, ("sqrt(2)*x/2", "x"), (r"\frac{x}{\sqrt{2}}", "x")),
        (sm.Model(OPPOSITE, "logistic"), STRONG, ("(V + 2*m)", "(2*m - V)"), ("V + 2 m", "2 m - V")),
        (sm.Model(ALIKE, "square"), STRONG, ("= -y[k]", "= y[k]"), (r"= - \boldsymbol{y}", r"= \boldsymbol{y}")),
        (
            sm.Model(ALIKE, "cross_entropy"),
            POINT,
            ("= diff(", "= -diff("),
            (r"= \frac{\partial", r"= - \frac{\partial"),
        ),
        (sm.Model(OPPOSITE, "hinge"), POINT, ("  c = ", "  C = "), ("\nc &=", "\nC &=")),
    ],
    ids=["erfc without its root of 2", "a step's sign", "a slope's sign", "a response's sign", "an undefined name"],
)
def test_a_misprint_fails(monkeypatch, model, point, text, latex):
    misprinted(monkeypatch, lambda printed: printed.replace(*text).replace(*latex))
    assert failures(model, point) == {"text", "LaTeX"}


@pytest.mark.parametrize(
    ("mixture", "loss", "point"),
    [(*model, point) for model in ((BALANCED, "logistic"), (SPREAD, "square")) for point in EVERYWHERE]
    + [(BALANCED, loss, STRONG) for loss in ("Abs(z)**1.5 - z", "(1 - z)**2 + Max(0, z)**2", "z**4 - z")],
)
def test_the_bias_condition_fixes_the_bias(monkeypatch, mixture, loss, point):
    """At lam=inf the leading order holds for any bias, so it is not enough that the printed condition holds."""
    honest = Root.unknowns

    def moved(*arguments):
        unknowns = honest(*arguments)
        return unknowns | {"b": unknowns["b"] + 0.1 * np.eye(len(unknowns["b"]))[0]}

    monkeypatch.setattr(Root, "unknowns", moved)
    for findings in line_by_line(sm.Model(mixture, loss), *point).values():
        assert not next(finding for finding in findings if finding.quantity == "the bias condition").passed


@pytest.mark.parametrize("model", [sm.Model(UNEVEN, "logistic", "lasso"), sm.Model(SPREAD, "cross_entropy")])
def test_the_notes_have_the_same_words_in_both_formats(model):
    equations = model.equations()
    display, prose = equations.latex().split("\\end{align*}")
    assert "\\text{" not in display
    assert equations.notes
    for note in equations.notes:
        assert " ".join(re.sub(r"\$.*?\$", " ", note).split()) in " ".join(
            re.sub(r"\$.*?\$", " ", prose, flags=re.S).split()
        )


def test_check_fails_on_a_misprint_alone(monkeypatch):
    misprinted(monkeypatch, lambda printed: printed.replace(r"\sqrt{Q} \xi", r"Q \xi"))
    failed = sm.Model(OPPOSITE, "logistic").check(seeds=0).to_frame().query("verdict == 'FAIL'")
    assert set(failed.check) == {"printed equations"}
    assert all(quantity.startswith("LaTeX") for quantity in failed.quantity)


def catalogue_blocks():
    page = (Path(__file__).parents[1] / "docs" / "catalogue.md").read_text(encoding="utf-8")
    sections = re.split(r"^#+ (.*)\n", page.replace("{aligned}", "{align*}"), flags=re.M)
    return {title: read_latex(body) for title, body in zip(sections[1::2], sections[2::2], strict=True)}


def at_sites(node, index):
    """The page gives each Gaussian mean for one sample or one coordinate."""
    if isinstance(node, Call):
        return Call(node.function, tuple(at_sites(part, index) for part in node.arguments))
    is_local = isinstance(node, Name) and (node.name in "Mqvuca" or "Psi" in node.name)
    return Name(node.name, (index,)) if is_local else node


@pytest.mark.parametrize(
    ("loss", "penalty"), [*zip(OF_ONE_NUMBER["loss"], [*OF_ONE_NUMBER["penalty"]] * 2, strict=False)]
)
def test_the_catalogue_holds_at_the_root(loss, penalty):
    blocks, model = catalogue_blocks(), sm.Model(DIAGONAL, loss, penalty, class_weight={1: 2})
    lines = [line for half in blocks["Two classes"] for line in half]
    for title, index in ((f"The loss `{loss}`", "k"), (f"The penalty `{penalty}`", "j")):
        lines += [Line(at_sites(line.left, index), at_sites(line.right, index)) for line in blocks[title][0]]
    found = model.solve(*POINT)
    root = {"m": found.m[:, 0], "Q": found.Q[:, 0, 0], "V": found.V[:, 0, 0], "b": found.bias[0]}
    scope = Scope(lines, {**model.equations().values, **root, "alpha": POINT[0], "lam": POINT[1]}, {"xi": 1})
    assert len(scope.claims) == 4
    for line in scope.claims:
        np.testing.assert_allclose(scope.value(line.right).mean(0), scope.value(line.left).mean(0), 1e-7, 1e-8)

    def by_site(name, *index):
        return scope.value(Name(name, index)).mean(0).ravel()

    coupling = (
        root["m"] @ by_site("m_hat", "k") + (root["V"] @ by_site("Q_hat", "k") - root["Q"] @ by_site("V_hat", "k")) / 2
    )
    of_loss = POINT[0] * (by_site("rho", "k") * by_site("kappa", "k")) @ by_site("Psi^ell", "k")
    assert coupling + of_loss - by_site("Psi^r", "j").mean() == pytest.approx(found.free_energy, rel=1e-8)


def test_the_source_of_an_infinite_penalty_is_the_limits():
    model = sm.Model(OPPOSITE, "logistic")
    assert model.equations(lam=inf).source() != model.equations().source()
