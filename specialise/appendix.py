"""A derivation in sections, as text or as a whole LaTeX document."""

from collections.abc import Sequence
from dataclasses import dataclass

import sympy as sp

from saddlemix.specialise import typeset

Block = str | Sequence[sp.Eq]  # a paragraph, in which $…$ marks a SymPy name, or a display

_PREAMBLE = r"""\documentclass{article}
\usepackage{amsmath}
\setlength{\textwidth}{5.5in}
\setlength{\oddsidemargin}{0.5in}
\setlength{\emergencystretch}{2em}
\allowdisplaybreaks
\begin{document}
\appendix"""


@dataclass(frozen=True)
class Section:
    heading: str
    blocks: Sequence[Block]


@dataclass(frozen=True, eq=False, repr=False)
class Derivation:
    """From the estimator to the equations that are solved."""

    title: str
    sections: Sequence[Section]

    def latex(self) -> str:
        """A document that needs only amsmath, and is 5.5 inches wide."""
        parts = [_PREAMBLE, rf"\section{{{typeset.latex_prose(self.title)}}}"]
        for section in self.sections:
            parts.append(f"\n\\subsection{{{typeset.latex_prose(section.heading)}}}")
            parts += [
                typeset.latex_prose(block) if isinstance(block, str) else typeset.display(block)
                for block in section.blocks
                if block
            ]
        return "\n".join([*parts, "\n\\end{document}"])

    def __str__(self) -> str:
        parts = [typeset.prose([self.title])]
        for number, section in enumerate(self.sections, start=1):
            parts.append(f"{number}. {typeset.prose([section.heading])}")
            parts += [
                typeset.prose([block]) if isinstance(block, str) else "\n".join(f"  {typeset.text(e)}" for e in block)
                for block in section.blocks
                if block
            ]
        return typeset.wrapped("\n\n".join(parts))

    __repr__ = __str__
