"""The change of variables in which the fitted equations of many outputs give their threshold.

V vanishes there. By the scaling of the equations, that is the same as holding its size at 1 while λ vanishes. So the
unknown that stands for V carries α as its size.
"""

from saddlemix.derive.indices import Index, entry
from saddlemix.derive.matrices import SIZE, SymmetricMatrix, total, tr
from saddlemix.derive.means import Steps

_g, _alpha = Index("g"), entry("alpha")
_V, _unit_V = SymmetricMatrix("V", _g), SymmetricMatrix("unit_V", _g)

# The size is the harmonic mean, since V may vanish along only some outputs.
ENTERING: Steps = {_alpha: SIZE * _g.size / total(tr(_V**-1), _g), _unit_V: _V / _alpha}
LEAVING: Steps = {_V: _alpha * _unit_V}
