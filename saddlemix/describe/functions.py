"""What a display for many outputs needs to know of the loss and the penalty."""

from saddlemix.problem.formula import Formula
from saddlemix.solve.lookup import ignores_shift, score_loss
from saddlemix.solve.many_class.modules import simplest_penalty
from saddlemix.specialise.shown_optima import Functions


def shown_functions(loss: Formula, penalty: Formula) -> Functions:
    margin = score_loss(loss).margin if (loss.form, loss.variant) == ("scores", "fitted") else 1.0
    return Functions(loss, simplest_penalty(penalty), ignores_shift(loss), margin)
