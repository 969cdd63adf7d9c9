"""Barriers. Lanes run in lockstep, so none waits: a barrier only orders accesses for race detection."""

from __future__ import annotations

from vkkit.runtime.sim.code import Action, SpirvOp, Translator
from vkkit.runtime.sim.machine import Machine

SUBGROUP_SCOPE = 3
BUFFER_MEMORY = 0x40  # UniformMemory, in memory semantics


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
    in_subgroup, fences = op.constant(0) == SUBGROUP_SCOPE, op.constant(2) & BUFFER_MEMORY

    def barrier(m: Machine) -> None:
        if in_subgroup:
            m.order.subgroup_barrier(m.mask)
            return
        if fences:
            m.order.fence(m.mask)
        m.order.barrier(m.mask)
        if m.mask is m.batch.everyone:
            for memory in m.shared.values():
                assert memory.races
                memory.races.forget_all()
        else:
            _report_divergence(m, op)

    return barrier


def _memory_barrier(op: SpirvOp) -> Action:
    fences = op.constant(0) != SUBGROUP_SCOPE and op.constant(1) & BUFFER_MEMORY
    return lambda m: m.order.fence(m.mask) if fences else None


TRANSLATORS: dict[str, Translator] = {"ControlBarrier": _control_barrier, "MemoryBarrier": _memory_barrier}
