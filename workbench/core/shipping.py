"""Making the orders of a shipment, and taking on the choices that they need."""

from __future__ import annotations

from workbench.check.repair import Repair
from workbench.core.current import Current
from workbench.core.repairing import repair_setup
from workbench.ship.orders import Order, Request, orders_of
from workbench.support.errors import EngineError
from workbench.support.notes import require_no_error
from workbench.support.recent_runs import remembering_runs


@remembering_runs()
def checked_orders(current: Current, request: Request, *, force: bool) -> list[Order]:
    """Return the orders. Only what ships is built, unless that is refused: then the repair looks for a remedy."""

    def orders(repaired: Repair) -> list[Order]:
        return orders_of(current.experiments, repaired, request)

    setup = current.experiments.setup_for(request.options)
    if setup.flag is not None:  # Only a build tells whether a merged decoder needs an engine for each branch.
        return orders(repair_setup(current, setup, force=force))
    unbuilt = current.checker_of(setup).unbuilt_repair()
    require_no_error(unbuilt.notes, force=force)
    try:
        return orders(unbuilt)
    except EngineError:
        before = current.setup
        repaired = repair_setup(current, setup, force=force)
        if current.setup is before:
            raise
    return orders(repaired)
