"""The reference problems, as models."""

import json
from pathlib import Path

import pytest

import saddlemix as sm


def load(name):
    return json.loads((Path(__file__).parent / "reference" / f"{name}.json").read_text())


def mixture_of(spec):
    arguments = {key: value for key, value in spec.items() if key != "kind"}
    if spec["kind"] == "blocks":
        arguments["blocks"] = [sm.Block(**block) for block in spec["blocks"]]
    return getattr(sm.Mixture, spec["kind"])(**arguments)


def model_of(case):
    mixture = mixture_of(case["mixture"]).with_label_noise(case.get("label_noise", 0))
    mixture = mixture.with_scale(**case["scale"]) if "scale" in case else mixture
    options = {"fit_bias": case["fit_bias"], "class_weight": case.get("class_weight"), "params": case.get("params")}
    return sm.Model(mixture, case["loss"], case["penalty"], **options)


def assert_meets(solution, case):
    for name, expected in case["expected"].items():
        assert getattr(solution, name) == pytest.approx(expected, rel=0, abs=case["tolerance"][name]), name


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=[case["name"] for case in cases])
