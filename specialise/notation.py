"""From mathematics as it is printed, such as (1 − z)²/2 or 0.5·|w|, to Python's notation."""

import re
from collections.abc import Collection

from saddlemix.errors import InputError

LAMBDA = "lambda_keyword"  # Python would not let `lambda` be a name

_RAISED = dict(zip("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁽⁾ᶻʷ", "0123456789+-()zw", strict=True))
_SIGNS = {"^": "**", "÷": "/", "≤": "<=", "≥": ">=", "∞": "oo", "{": "(", "}": ")", "∣": "|"}
_SIGNS |= dict.fromkeys("·⋅∙×∗", "*") | dict.fromkeys("−–", "-")
_NUMBER = r"(?:\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(?:[eE][-+]?\d+)?[jJ]?"
_NAME = r"[^\W\d][\w\u0300-\u036f]*"  # with accents, as in x̂
_TOKEN = re.compile(rf"(?P<number>{_NUMBER})|(?P<name>{_NAME})|\S")
_KEYWORDS = ("if", "else", "and", "or", "not")


def names_in(text: str) -> list[str]:
    return [token[0] for token in _TOKEN.finditer(_with_plain_signs(text)) if token["name"]]


def python_notation(text: str, functions: Collection[str]) -> str:
    """`functions` are in lower case. Messages are predicates ("is not …"): the caller knows the subject."""
    text = _with_plain_signs(text)
    if re.search(r"‖|\|\|[^|]*\|\|", text):
        raise InputError(
            "holds a norm, but must be a function of one number. Write |w| or w**2 for each weight, and "
            "sqrt(Sum(w**2)) for the norm of a feature's weights."
        )
    if re.search(r"[)\]](_\(?\+|₊)", text):
        raise InputError("holds a positive part. Write it as Max(0, 1 - z), or relu(1 - z).")
    opened: list[str] = []  # the brackets and bars that are not closed yet
    operand = ""  # the last token, if an operator must follow it

    def translated(token: re.Match[str]) -> str:
        nonlocal operand
        word, is_value = token[0], token.lastgroup is not None and token[0] not in _KEYWORDS
        closes_bar = word == "|" and bool(operand) and opened[-1:] == ["|"]
        # Between conditions, which need brackets around them, a bar means "or".
        opens_bar = word == "|" and not closes_bar and not (operand == ")" and re.search("[<>]", text[: token.start()]))
        if operand and (is_value or opens_bar or word == "("):
            _check_adjacent(operand, word, functions)
        if opens_bar or word == "(":
            opened.append(word)
        elif closes_bar or word == ")":
            del opened[-1:]
        operand = word if is_value or closes_bar or word == ")" else ""
        return "Abs(" if opens_bar else ")" if closes_bar else LAMBDA if word == "lambda" else word

    return _TOKEN.sub(translated, text)


def _with_plain_signs(text: str) -> str:
    text = " ".join(text.split()).translate(str.maketrans(_SIGNS))
    text = re.sub(f"[{''.join(_RAISED)}]+", lambda run: f"**({run[0].translate(str.maketrans(_RAISED))})", text)
    return re.sub(rf"√ ?({_NUMBER}|{_NAME}\b(?! ?\())", r" sqrt(\1)", text).replace("√", " sqrt").strip()


def _check_adjacent(left: str, right: str, functions: Collection[str]) -> None:
    """Two values side by side. A name before a bracket is a call, which the parser checks."""
    if left.isidentifier() and right == "(":
        return
    if left.lower() in functions:
        raise InputError(f"needs brackets around the argument of {left}, as in {left}(...).")
    raise missing_product(left, right)


def missing_product(left: str, right: str) -> InputError:
    return InputError(f"is not mathematics in Python's notation: `*` is missing between {left!r} and {right!r}.")
