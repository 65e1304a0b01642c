"""Where the next optimum on a path of penalties probably lies."""

import math
from collections.abc import Sequence

from jax_linclass.core.model import Params
from jax_linclass.inputs.batch import Matrix
from jax_linclass.runtime.tracing import has_tracer

Penalties = tuple[Matrix, Matrix]  # l2 and l1

MOST_STRIDES = 1.5  # like the last, that the guess may reach


def next_start(optima: Sequence[Params], penalties: Sequence[Penalties]) -> Params:
    """On the line through the last two optima, in the logarithm of the penalty.

    `penalties` are theirs and then the next one's. Under L1 a weight neither leaves zero nor passes
    it, as only the solver can tell whether it should.
    """
    if len(optima) < 2 or has_tracer(optima[-1]):
        return optima[-1]
    earlier, last, coming = (float(l2.sum() + l1.sum()) for l2, l1 in penalties[-3:])
    if not earlier > last > coming > 0:
        return optima[-1]
    strides = min(math.log(last / coming) / math.log(earlier / last), MOST_STRIDES)
    w, b = (now + strides * (now - then) for then, now in zip(*optima[-2:]))
    return Params(w * ((w * optima[-1].w > 0) | (penalties[-1][1] == 0)[..., None]), b)
