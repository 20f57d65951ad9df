from cases import assert_meets, each, load, model_of

TWO_CLASS = [
    case for case in load("cases") if case["mixture"]["kind"] != "dense" and not case["name"].startswith("three")
]


def test_all_two_class_cases_are_collected():
    assert len(TWO_CLASS) == 18


@each(TWO_CLASS)
def test_reference_case(case):
    assert_meets(model_of(case).solve(case["alpha"], case["lam"]), case)
