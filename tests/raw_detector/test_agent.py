import math
from copy import deepcopy

import pytest
import torch

from raysearch import FastStep
from raysearch_trainables.raw_detector.isp.agent import Agent
from raysearch_trainables.raw_detector.isp.policy import Actor, Critic, Move, pick
from raysearch_trainables.raw_detector.spec import Params

FILTERS = ("exposure", "gamma")
LABELS = torch.zeros(2, 1, 5)


def make(penalty=None, **options):
    torch.manual_seed(0)
    options = {"pool": 2, "dropout": 0, "max_gradient": 1e9} | options
    params = Params(batch=2, filters=FILTERS, policy=options, penalty=penalty or {})
    return Agent(Actor(FILTERS, params.policy), params, torch.device("cpu"))


def darkness(images, labels):
    return 1 - images.mean((1, 2, 3))


def images(level):
    return torch.full((2, 3, 16, 16), level) * torch.tensor([1, 0.9]).view(2, 1, 1, 1)


def learn(agent, images, labels):
    alone = FastStep(agent.learn, [], [torch.optim.SGD(agent.actor.parameters())])
    return agent.learn(images, labels, darkness, 0, alone)


class Constant(torch.nn.Module):
    """Values a first state at 2 and the next at 9."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(2.0))

    def forward(self, images, states):
        return self.weight * (1 + states[:, 2]) + 5 * states[:, 2]


def test_the_networks_have_the_sheets_shapes():
    actor = Actor(Params().filters, Params().policy).eval()
    assert actor.setter[0][0].weight.shape == actor.selector[0][0].weight.shape == (32, 16, 4, 4)
    assert Critic(13).network[0][0].weight.shape == (32, 19, 4, 4)
    assert actor.heads[2][0].weight.shape == (128, 4096)
    actor.selector[2][2].bias.data[1] = 100
    states = torch.zeros(2, 13)
    for step in range(1, 6):
        move = actor.move(images(0.5), states)
        states = move.states
        assert states[0].tolist() == [step == 5, step == 5, step, 0, 1, *[0] * 8]
    assert move.odds[0].tolist() == pytest.approx([0.005, 0.955, *[0.005] * 8])


def test_every_draw_picks_a_filter():
    odds = torch.tensor([[0.2, 0.5, 0.2999]]).expand(5, 3)
    assert pick(odds, torch.tensor([0, 0.19, 0.21, 0.71, 1])).tolist() == [0, 0, 1, 2, 2]


@pytest.mark.parametrize(
    ("level", "options", "later"),
    [
        (0.4, {}, 9),
        (0.4, {"discount": 0.5}, 4.5),
        (0.4, {"discount": 0}, 0),
        (0.4, {"length": 1}, 0),
        (0.001, {}, 0),
        (1.1, {}, 0),
    ],
)
def test_the_next_value_counts_only_for_a_usable_unfinished_image(level, options, later):
    agent = make({"entropy": 0, "overflow": 0}, **options)
    agent.critic = Constant()
    for head in agent.actor.heads:  # both filters then leave an image as it is
        head[2].weight.data.zero_(), head[2].bias.data.zero_()
    losses = learn(agent, images(level).clamp(0, 1), LABELS)
    assert losses["critic_loss"].item() == pytest.approx((later - 2) ** 2, abs=0.05)
    # The policy's loss would add the gradient of the next value to the critic's own.
    assert agent.critic.weight.grad == pytest.approx(-2 * (later - 2), abs=0.02)
    assert agent.pool.states[:, 0].tolist() == [not later and "discount" not in options] * 2


def test_without_a_critic_the_reward_is_all():
    agent = make({"entropy": 0}, critic=False)
    before = deepcopy(agent.actor)
    losses = learn(agent, images(0.4), LABELS)
    order = agent.pool.images.mean((1, 2, 3))
    assert losses["reward"].item() == pytest.approx(100 * (order.mean() - 0.38).item(), abs=1e-3)
    assert "critic_loss" not in losses
    torch.optim.SGD(agent.actor.parameters(), 1e-5).step()
    brightness = [net(images(0.4))[0].mean() for net in (before, agent.actor)]
    assert brightness[1] > brightness[0]


def test_the_penalty_by_its_formula_with_overflow_before_clipping():
    agent = make({"cost": 0.01})
    odds, states = torch.tensor([[0.8, 0.2]] * 2), torch.tensor([[0.0, 0, 1, 1, 0]] * 2)
    unclipped = torch.tensor([[1.5, 0.5], [1.0, 0.2]]).view(2, 1, 1, 2)
    found = agent.penalty(Move(unclipped, states, odds, torch.tensor([0, 1]), []), states, 0.25)
    entropy = 0.05 * 0.75 * (math.log(2) + 0.8 * math.log(0.8) + 0.2 * math.log(0.2))
    assert found.tolist() == pytest.approx([1 + entropy + 0.017 + 0.125, entropy + 0.02])


def test_each_networks_gradient_is_clipped():
    agent = make(max_gradient=1e-5)
    learn(agent, images(0.4), LABELS)
    agent.clip()
    for network in (agent.actor, agent.critic):
        gradients = [p.grad for p in network.parameters() if p.grad is not None]
        assert torch.nn.utils.get_total_norm(gradients) == pytest.approx(1e-5, rel=0.01)


def test_records_advance_with_their_labels_and_are_replaced_when_finished():
    agent = make(length=2, critic=False)
    seen = []
    for step in range(4):
        learn(agent, images(0.4), LABELS + step)
        seen.append((agent.pool.labels.unique().tolist(), agent.pool.states[:, 2].tolist()))
    assert seen == [([0], [1, 1]), ([0], [2, 2]), ([2], [1, 1]), ([2], [2, 2])]
