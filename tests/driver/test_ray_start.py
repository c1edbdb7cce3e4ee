import pytest
import ray

import raysearch
from raysearch._driver.slots.resources import Machine
from raysearch._ray.cluster import ray_cluster


def test_a_ray_that_does_not_start_in_time_gets_one_message(monkeypatch):
    def time_out(*arguments, **options):
        raise Exception("The current node timed out during startup.")

    monkeypatch.setattr(ray, "init", time_out)
    message = "Ray did not start: The current node timed out.*\n.*the same command again"
    with pytest.raises(raysearch.StudyError, match=message), ray_cluster(None, Machine(1, 0)):
        pass
