"""The workshop, with one more write that has a `Once`, a budget and a `reconcile`."""

import runpy
import time
from pathlib import Path

from mcptoolforge import Context, OutcomeUnknownError
from mcptoolforge.rules import Budget, Once

workshop = runpy.run_path(str(Path(__file__).parents[1] / "support" / "workshop.py"))
server, payouts = workshop["server"], workshop["FOLDER"] / "payouts"


def find_payout(idempotency_key: str, order: int) -> int | None:
    is_made = payouts.exists() and f"{order}:{idempotency_key}" in payouts.read_text().split()
    return order if is_made else None


@server.write(
    confirm="Pay {amount} out on {order}?",
    rules=[Once("order", within="1d"), Budget("amount", 1000, within="1d")],
    reconcile=find_payout,
)
def pay_out(order: int, amount: int, ctx: Context) -> int:
    # Slow, so that most faults catch one in its body.
    time.sleep(0.1)
    workshop["note"]("payouts", f"{order}:{ctx.idempotency_key}")
    time.sleep(0.1)
    if order % 20 == 0:
        raise OutcomeUnknownError("The bank did not answer.")
    return order
