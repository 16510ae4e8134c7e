"""Checks a slash command against the home, before anything of it is recorded."""

from typing import cast

from ...core.errors import UsageError
from ...core.events import Autonomy
from ...core.loop import orders
from ...core.loop.slash import Order, Rename, SetAutonomy, SetModel
from ...core.session.limits import autonomy_for
from ...projections.sessions import SessionRow
from .home import Home
from .options import RunOptions
from .setup import catalog_for, check_name, check_options


def checked(home: Home, row: SessionRow, order: Order, options: RunOptions) -> Order:
    if row.parent and isinstance(order, orders.FOR_ROOTS):
        raise UsageError("a subagent has its name and its settings from its parent; tell that")
    match order:
        case SetModel(model):
            catalog = catalog_for(home, options)
            name = catalog.name_of(model)
            catalog.endpoint(name, row.setup.thinking)
            return SetModel(name)
        case Rename(name) if name != row.setup.name:
            check_name(home, name)
        case SetAutonomy(given):
            check_options(cast(RunOptions, given))
            autonomy_for(given, Autonomy(), home.world.new_id)
    return order
