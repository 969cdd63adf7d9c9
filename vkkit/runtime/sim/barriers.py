"""Barriers. Lanes run in lockstep, so none waits: a barrier only orders accesses for race detection."""

from __future__ import annotations

from vkkit.runtime.sim.code import Action, SpirvOp, Translator
from vkkit.runtime.sim.machine import Machine
from vkkit.runtime.sim.semantics import WORKGROUP, fence_of, scope_of


def _report_divergence(m: Machine, op: SpirvOp) -> None:
    """Report a workgroup of which only some invocations are at the barrier."""
    size = m.batch.grid.workgroup_size
    arrived = m.mask.bits.reshape(m.batch.groups, -1).sum(axis=1)[m.batch.group]
    lane = m.batch.everyone.first(~m.mask.bits & (arrived > 0))
    if lane is not None:
        waiting = f"{arrived[lane]} of the workgroup's {size} invocations wait"
        text = f"does not reach this barrier, where {waiting}"
        m.recorder.fault("divergent-barrier", op.site, lane, text, count=int(arrived[lane]), size=size)


def _control_barrier(op: SpirvOp) -> Action:
    scope, fence = min(scope_of(op.constant(0)), WORKGROUP), fence_of(op.constant(1), op.constant(2))
    orders_shared = fence.shared and fence.releases and fence.acquires and fence.scope >= WORKGROUP

    def barrier(m: Machine) -> None:
        m.order.release(m.mask, fence)
        m.order.barrier(m.mask, scope)
        m.order.acquire(m.mask, fence)
        if scope == WORKGROUP and m.mask is not m.batch.everyone:
            _report_divergence(m, op)
        elif scope == WORKGROUP and orders_shared:
            for memory in m.shared.values():
                assert memory.races
                memory.races.forget_all()

    return barrier


def _memory_barrier(op: SpirvOp) -> Action:
    fence = fence_of(op.constant(0), op.constant(1))

    def barrier(m: Machine) -> None:
        m.order.acquire(m.mask, fence)
        m.order.release(m.mask, fence)

    return barrier


TRANSLATORS: dict[str, Translator] = {"ControlBarrier": _control_barrier, "MemoryBarrier": _memory_barrier}
