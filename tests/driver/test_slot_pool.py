"""Slots on simulated GPUs: the pool and the packing rule, with no Ray."""

from dataclasses import replace

import pytest

from raysearch import StudyError
from raysearch._driver.slots.pool import SlotPool
from raysearch._driver.slots.resources import SlotPlan
from raysearch._worker.messages import Usage

AUTO = SlotPlan(1, 8, 1, most_per_gpu=6)


class Machine:
    def __init__(self, plan):
        self.plan, self.open, self.busy, self.started = plan, {}, [], set()
        self.pool = SlotPool(plan, self.start, self.open.pop)
        self.pool.fill()

    def start(self, name, place):
        hosts = len(self.open) // self.plan.per_gpu
        self.open[name] = place or ("node", str(hosts))

    def wake(self):
        for name in self.open.keys() - self.started:
            self.started.add(name)
            self.pool.started(name, self.open[name])
        self.pool.fill()
        while self.pool.free:
            self.busy.append(self.pool.take())

    def run(self, step_s, memory, rounds=40):
        """Segments of two reports. `step_s` is a function of how many share the GPU."""
        for _ in range(rounds):
            self.wake()
            for name in self.busy * 2:
                sharing = sum(self.open[other] == self.open[name] for other in self.busy)
                self.pool.observe(name, Usage(step_s(sharing), memory))
            while self.busy:
                self.pool.release(self.busy.pop())
        return len(self.open)


@pytest.mark.parametrize(
    ("step_s", "memory", "plan", "slots"),
    [
        (lambda n: n, 0.05, AUTO, 1),  # they only take turns
        (lambda n: max(1, n / 3), 0.05, AUTO, 3),
        (lambda n: 1, 0.05, AUTO, 6),
        (lambda n: 1, 0.3, AUTO, 2),
        (lambda n: 1, 0.6, AUTO, 1),
        (lambda n: 1, 0.05, replace(AUTO, most_slots=4), 4),
        (lambda n: max(1, n / 2), 0.05, replace(AUTO, count=2), 4),
        (lambda n: 1, 0.05, SlotPlan(1, 8, 1), 1),  # gpus: 1
    ],
)
def test_trials_are_packed_while_they_fit_and_it_pays(step_s, memory, plan, slots):
    assert Machine(plan).run(step_s, memory) == slots


@pytest.mark.parametrize("plan", [replace(AUTO, most_per_gpu=2), SlotPlan(2, 4, 0.5)])
def test_out_of_memory_gets_more_room_until_it_is_alone(plan):
    machine = Machine(plan)
    assert machine.run(lambda n: 1, 0.05) == 2
    machine.wake()
    pool, (first, second) = machine.pool, machine.busy
    assert pool.make_room(first)
    pool.release(first)
    assert pool.free is None  # the other trial still holds its memory
    pool.release(second)
    assert len(machine.open) == 1
    assert not pool.make_room(pool.take())


def test_a_colocated_slot_leaves_with_its_host_and_one_that_cannot_start_ends_the_packing():
    machine = Machine(replace(AUTO, most_per_gpu=2))
    machine.run(lambda n: 1, 0.05)
    machine.pool.replace("slot-0", "died")
    assert list(machine.open) == ["slot-2"]
    machine.wake()
    machine.pool.replace("slot-3", "no device")
    assert machine.run(lambda n: 1, 0.05) == 1


def test_only_a_slot_that_has_started_gets_work_and_slots_follow_the_plan():
    machine = Machine(plan := SlotPlan(1, 1, 0))
    pool = machine.pool
    assert pool.free is None
    pool.started("slot-0", ("a", ""))
    assert pool.free == "slot-0"
    pool.fill(replace(plan, count=2))  # a node joins
    pool.started("slot-1", ("b", ""))
    assert pool.usable == 2
    pool.fill(plan)  # and leaves, with an idle slot on it
    pool.replace("slot-1", "node died")
    assert list(machine.open) == ["slot-0"]


def test_workers_that_never_start_end_the_study_with_their_reason():
    machine = Machine(SlotPlan(1, 1, 0))
    with pytest.raises(StudyError, match="No module named torch"):
        for _ in range(3):
            machine.pool.replace(*machine.open, "No module named torch")


def test_of_two_that_run_out_of_memory_together_neither_was_alone():
    machine = Machine(replace(AUTO, most_per_gpu=2))
    machine.run(lambda n: 1, 0.05)
    machine.wake()
    for name in reversed(machine.busy):
        assert machine.pool.make_room(name)
        machine.pool.release(name)
    assert not machine.pool.make_room(machine.pool.take())


def test_cpu_slots_give_way_when_the_first_gpu_node_joins():
    machine = Machine(SlotPlan(2, 1, 0))
    machine.wake()
    machine.pool.release("slot-1")
    machine.pool.fill(SlotPlan(1, 8, 1))
    assert list(machine.open) == ["slot-0"]  # it finishes its segment
    machine.pool.release("slot-0")
    assert list(machine.open) == ["slot-2"]
