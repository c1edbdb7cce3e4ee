import pytest

from raysearch import InputError
from raysearch._engine.resources import Machine, SlotPlan, plan_slots
from raysearch._space.settings import Settings


def plan(machines, budget=None, **resources):
    settings = Settings(trainable="x", resources=resources, budget=budget or {})
    return plan_slots(settings, [Machine(*machine) for machine in machines])


@pytest.mark.parametrize(
    ("machines", "resources", "expected"),
    [
        ([(2, 0)], {}, (2, 1, 0)),
        ([(16, 0)], {}, (4, 4, 0)),
        ([(16, 0)], {"max_concurrent": 8}, (8, 2, 0)),
        ([(16, 0)], {"cpus": 3}, (5, 3, 0)),
        ([(16, 2)], {}, (2, 8, 1)),
        ([(16, 2)], {"gpus": 0.3}, (6, 2, 0.3)),
        ([(2, 1)], {"gpus": 0.25}, (4, 0.5, 0.25)),
        ([(16, 2)], {"gpus": 0}, (4, 4, 0)),
        ([(64, 0), (8, 4), (8, 1)], {}, (5, 2, 1)),
        ([(2, 0)], {"budget": {"trials": 1}}, (1, 2, 0)),
    ],
)
def test_slots(machines, resources, expected):
    assert plan(machines, **resources) == SlotPlan(*expected)


@pytest.mark.parametrize(
    ("resources", "message"), [({"gpus": 1}, "no GPU is visible"), ({"cpus": 3}, "only 2 CPUs")]
)
def test_what_can_never_fit(resources, message):
    with pytest.raises(InputError, match=message):
        plan([(2, 0)], **resources)
