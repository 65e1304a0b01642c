"""Curvature that sees walls coming.

A row with a very large value has no curvature while the model is sure of it. A Newton step then
runs into it as into a wall, and is cut short for all the other rows too. So after a step has been
cut, each row that the rest of it would have run into gets the curvature of its secant.
"""

from jax.tree_util import Partial

from jax_linclass.core.arrays import namespace
from jax_linclass.core.losses import class_logits
from jax_linclass.rows.block import Block
from jax_linclass.solver.problem import Logits, PerRow, Theta, change_in_logits

SURE = 5.0  # logits below the top, past which a class has too little curvature to be seen
MOST_CURVATURE = 0.25


def logits_before_walls(theta: Theta, overshoot: Theta) -> Logits:
    return Partial(_block_logits, namespace(theta).concatenate([theta, overshoot]))


def _block_logits(both: Theta, block: Block) -> PerRow:
    xp, k = namespace(both), len(both) // 2
    z, move = change_in_logits(both, block).reshape(2, k, -1)
    z, move = class_logits(z if block.offset is None else z + block.offset.T), class_logits(move)
    depth = z.max(axis=0) - z
    past = move - xp.where(depth == 0, move, -xp.inf).max(axis=0) - depth
    secant = xp.minimum(2 * past / (past + depth) ** 2, MOST_CURVATURE)
    z = xp.where((depth > SURE) & (past > 0), xp.maximum(xp.log(secant), -depth), -depth)
    return z[1:] - z[:1] if k == 1 else z
