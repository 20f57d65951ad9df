"""The options that describe a model, shared by every command that takes one."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import wraps
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from saddlemix.cli.values import assignments, number, numbers, one_or_more
from saddlemix.errors import InputError

if TYPE_CHECKING:
    from saddlemix.mixture import Mixture
    from saddlemix.model import Model


@dataclass(frozen=True)
class ModelOptions:
    loss: Annotated[
        str, Option(help='A name, or an expression in the margin z, such as "Max(0, 1 - z)**2", or in h, y and Sum.')
    ] = "logistic"
    penalty: Annotated[str, Option(help="A name, or an expression in the weight w, or with Sum.")] = "ridge"
    positive_loss: Annotated[str | None, Option(help="A loss of its own for the class with the larger label.")] = None
    param: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="A parameter's value. Repeatable.")] = None
    bias: Annotated[bool, Option(help="Whether the classifier has a bias.")] = True
    class_weight: Annotated[
        list[str] | None, Option(metavar="LABEL=WEIGHT", help='The weight of a class\'s loss, or "balanced".')
    ] = None
    variance: Annotated[str | None, Option(help="One variance, or one for each cluster: 2,0.2.  [default: 1]")] = None
    weights: Annotated[str | None, Option(help="The clusters' shares: 0.8,0.2.  [default: equal]")] = None
    labels: Annotated[str | None, Option(help="The clusters' labels: a,a,b,b.")] = None
    clusters: Annotated[int | None, Option(help="So many orthonormal means, in place of two opposite ones.")] = None
    gram: Annotated[str | None, Option(help='The means\' Gram matrix, by rows: "1,0.2;0.2,2".')] = None
    mixture: Annotated[Path | None, Option(help="A TOML or JSON file, in place of the five options above.")] = None
    label_noise: Annotated[float | None, Option(help="The share of training labels that are wrong.")] = None
    scale: Annotated[str | None, Option(help="Random factors on the covariance: 0.5,4.")] = None
    scale_weights: Annotated[str | None, Option(help="Their chances: 0.8,0.2.  [default: equal]")] = None
    student: Annotated[float | None, Option(help="Student-t clusters with so many degrees of freedom.")] = None
    test_weights: Annotated[str | None, Option(help="The clusters' shares of the test set.")] = None

    def model(self, swept: Mapping[str, float] | None = None) -> Model:
        """`swept` has a value of each quantity that a sweep varies, so that a parameter among them needs no --param."""
        from saddlemix.model import Model
        from saddlemix.specialise.notation import names_in

        typed = names_in(f"{self.loss} {self.positive_loss or ''} {self.penalty}")
        params = {name: value for name, value in (swept or {}).items() if name in typed}
        params |= {name: number("--param", value) for name, value in assignments("--param", self.param).items()}
        weighting: Any = "balanced"
        if self.class_weight != ["balanced"]:
            pairs = assignments("--class-weight", self.class_weight).items()
            weighting = {label: number("--class-weight", weight) for label, weight in pairs}
        mixture = self._with_extras(self._clusters())
        loss: Any = self.loss
        if self.positive_loss is not None:
            loss = dict(zip(mixture.classes.tolist(), (self.loss, self.positive_loss), strict=False))
        return Model(mixture, loss, self.penalty, params=params, fit_bias=self.bias, class_weight=weighting)

    def _refuse_both(self, first: str, *others: str) -> None:
        for other in others:
            if getattr(self, first) is not None and getattr(self, other) is not None:
                raise InputError(f"Give --{first} or --{other}, not both.".replace("_", "-"))

    def _clusters(self) -> Mixture:
        from saddlemix.cli.mixture_file import read_mixture
        from saddlemix.mixture import Mixture

        self._refuse_both("mixture", "variance", "weights", "labels", "clusters", "gram")
        self._refuse_both("clusters", "gram")
        if self.mixture is not None:
            return read_mixture(self.mixture)
        arguments: dict[str, Any] = {
            "variance": 1.0 if self.variance is None else one_or_more("--variance", self.variance),
            "weights": None if self.weights is None else numbers("--weights", self.weights),
            "labels": None if self.labels is None else _labels(self.labels),
        }
        if self.gram is not None:
            return Mixture.isotropic([numbers("--gram", row) for row in self.gram.split(";")], **arguments)
        return (
            Mixture.opposite(**arguments) if self.clusters is None else Mixture.orthogonal(self.clusters, **arguments)
        )

    def _with_extras(self, mixture: Mixture) -> Mixture:
        self._refuse_both("student", "scale", "scale_weights")
        if self.label_noise is not None:
            mixture = mixture.with_label_noise(self.label_noise)
        if self.scale is not None:
            chances = None if self.scale_weights is None else numbers("--scale-weights", self.scale_weights)
            mixture = mixture.with_scale(numbers("--scale", self.scale), chances)
        elif self.scale_weights is not None:
            raise InputError("--scale-weights needs --scale.")
        if self.student is not None:
            from scipy.stats import invgamma

            if not 0 < self.student < inf:
                raise InputError("--student must be positive and finite. Leave it out for Gaussian clusters.")
            mixture = mixture.with_scale(invgamma(self.student / 2, scale=self.student / 2))
        if self.test_weights is not None:
            mixture = mixture.with_test_weights(numbers("--test-weights", self.test_weights))
        return mixture


def takes_model(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's first parameter, a `ModelOptions`, by one option for each of its fields."""
    own = list(inspect.signature(command).parameters.values())[1:]
    shared = list(inspect.signature(ModelOptions).parameters.values())

    @wraps(command)
    def run(**given: Any) -> None:
        command(ModelOptions(**{field.name: given.pop(field.name) for field in fields(ModelOptions)}), **given)

    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*shared[:2], *own, *shared[2:])]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _labels(text: str) -> list[int] | list[str]:
    parts = [part.strip() for part in text.split(",")]
    return [int(part) for part in parts] if all(re.fullmatch(r"[-+]?\d{1,18}", part) for part in parts) else parts
