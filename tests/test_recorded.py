"""The benchmark of recorded results notices a change. It is recorded afresh here, so a real change fails no test."""

import json

import pytest
import recorded
from numpy import inf, nan

CASE = {
    "number": 0,
    "job": "finite",
    "classes": 2,
    "mixture": {"kind": "opposite", "variance": [0.5, 1]},
    "model": {"loss": "square"},
    "alpha": [1, 2],
    "lam": 0.1,
    "measures": ["auc", "false_positive_rate"],
}


@pytest.mark.parametrize(
    ("name", "change", "noticed"),
    [
        ("auc", lambda old: [old[0], old[1] + 1e-8], False),
        ("auc", lambda old: [old[0], old[1] + 1e-6], True),
        ("auc", lambda old: [old[0], nan], True),
        ("auc", lambda old: [old[0], inf], True),
        ("auc", lambda old: old[:1], True),
        ("auc", lambda old: "InputError", True),
        ("false_positive_rate", lambda old: "ValueError", True),
        ("call", lambda old: "ConvergenceError", True),
    ],
)
def test_a_change_is_reported_until_it_is_recorded(tmp_path, capsys, name, change, noticed):
    results, path = recorded.results_of(CASE), tmp_path / "recorded.jsonl"
    results[name] = change(results.get(name))
    path.write_text(json.dumps({"case": CASE, "results": results}))
    assert recorded.main(["--file", str(path)]) == noticed
    assert ("->" in capsys.readouterr().out) == noticed
    assert recorded.main(["--file", str(path), "--record"]) == 0
    assert recorded.main(["--file", str(path)]) == 0


def test_only_the_recorded_accuracy_of_that_point_excuses_a_change():
    before = {"test_error": [0.1, 0.2], "accuracy": [1e-4, 0]}
    assert not recorded.changes(CASE, before, {"test_error": [0.1001, 0.2], "accuracy": [0, 0]})
    assert recorded.changes(CASE, before, {"test_error": [0.1, 0.2001], "accuracy": [1, 1]})
