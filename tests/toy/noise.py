"""A neighbour of the toy trainable, which draws from all three global generators."""

import random

import numpy as np
import torch


def draw():
    return torch.randn(()) + np.random.randn() + random.gauss(0, 1)
