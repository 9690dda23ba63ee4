"""Running a head's layers on only those proposals that are worth it."""

from typing import Any

import flax.linen as nn
import jax

from jaxrot.ops.live_rows import map_live_rows

_CHUNK = 64  # proposals


def on_live_proposals(head: nn.Module, method: str, shared: tuple, proposals: tuple, live: jax.Array) -> Any:
    """`head.method(*shared, *proposals)`, for arrays [B, R, ...] whose `live` [B, R] rows come first.

    The other rows of the result mean nothing.
    """
    if head.is_initializing():
        return getattr(head, method)(*shared, *proposals)
    unbound, variables = head.clone(), head.variables  # Flax lets no bound module into a loop.

    def run(rows: tuple) -> Any:
        return unbound.apply(variables, *shared, *rows, method=method)

    return map_live_rows(run, proposals, live.sum(axis=1).max(), _CHUNK, axis=1)
