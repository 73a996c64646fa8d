"""Convolutional networks in our own kernel, against torch in double precision."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from arena.agents import ResNet
from arena.networks.outputs import Reading
from arena.search.cpu.convnets import tracing
from arena.search.cpu.convnets.tracing import trace_program

pytestmark = pytest.mark.slow  # the kernel may have to be compiled


def calibrate(network, obs):
    """Gives the batch norms random weights and the statistics of real use, so no head is dead."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d | nn.BatchNorm1d):
            module.momentum = 1
            module.weight.data.uniform_(0.3, 1)
            module.bias.data.normal_(0, 0.3)
    network.train()(obs)
    return network.eval()


def assert_runs_as_torch_does(network, obs, reading=Reading()):  # noqa: B008
    calibrate(network, obs)
    program = trace_program(network, obs, reading)
    with torch.no_grad():
        policy, value = copy.deepcopy(network).double()(obs.double())
    expected = reading.apply(policy, value.reshape(len(obs), -1))
    for ours, theirs in zip(program(obs.numpy()), expected, strict=True):
        assert theirs.std(0).max() > 1e-3
        scale = max(1, float(theirs.abs().max()))
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-5 * scale)
    return program


@pytest.mark.parametrize(
    ("shape", "width", "depth"),
    [
        ((2, 3, 3), 5, 1),
        ((4, 6, 7), 32, 2),
        ((4, 6, 7), 64, 10),
        ((7, 7, 2), 17, 2),
        ((40, 8, 8), 8, 1),
        ((3, 5, 13), 48, 0),
        ((4, 10), 16, 1),
        ((3, 19, 19), 20, 1),
    ],
)
def test_a_resnet_gives_torchs_outputs_and_the_same_bits_in_any_batch(shape, width, depth):
    torch.manual_seed(0)
    obs = torch.randn(31, *shape)
    program = assert_runs_as_torch_does(ResNet(shape, 11, width, depth), obs)
    together = np.column_stack(program(obs.numpy()))
    for size in (1, 2, 5, 7):
        parts = [np.column_stack(program(part.numpy())) for part in obs.split(size)]
        assert np.array_equal(np.vstack(parts), together)


class Parts(nn.Module):
    """Layers for a test to join as it likes."""

    def __init__(self, join, finish=lambda p, v: (p, v)):
        super().__init__()
        self.stem, self.conv = nn.Conv2d(3, 6, 3, padding="same"), nn.Conv2d(6, 6, 3, 1, 1)
        self.norm, self.flat_norm = nn.BatchNorm2d(6), nn.BatchNorm1d(12)
        self.gate, self.heads = nn.Linear(6, 12), nn.Linear(6 * 4 * 5, 10)
        self.gain = nn.Parameter(torch.randn(6, 1, 1))
        self.join, self.finish = join, finish

    def forward(self, obs):
        out = self.heads(self.join(self, self.stem(obs)).reshape(len(obs), -1))
        return self.finish(out[:, :7], out[:, 7:])


def excite(net, h):
    scale, shift = net.flat_norm(net.gate(h.mean((2, 3))))[:, :, None, None].chunk(2, 1)
    return h + scale.sigmoid() * net.conv(h) + shift


def write_in_place(net, h):
    out = net.norm(net.conv(h))
    out += h
    out *= 0.5
    return F.relu(out, inplace=True).sub_(h)


def reuse_every_stage(net, h):
    normed = net.norm(h)
    summed = normed + h
    return net.conv(summed.relu()) + net.norm(summed) - normed


JOINS = {
    "squeeze and excitation": excite,
    "in place": write_in_place,
    "reuse": reuse_every_stage,
    "norm first": lambda net, h: h + net.conv(net.norm(h).relu()),
    "norm after a sum": lambda net, h: net.norm(h + net.conv(h)),
    "doubled": lambda net, h: h + h,
    "activations": lambda net, h: F.silu(net.conv(F.leaky_relu(h, 0.2))) * torch.tanh(50 * h),
    "pools": lambda net, h: h * F.adaptive_avg_pool2d(h, 1) - h.amax((-1, -2), keepdim=True),
    "constants": lambda net, h: -(2 * h * net.gain + 1) / 3 - net.gain.exp(),
    "turned": lambda net, h: net.conv(h.transpose(2, 3).flip(1)).permute(0, 2, 3, 1).contiguous(),
    "unused": lambda net, h: (net.conv(h), F.dropout(h.clone(), 0.5, net.training))[1],
}
FINISHES = {
    "log-probabilities": lambda p, v: (F.log_softmax(p, dim=1), v.log_softmax(-1)),
    "probabilities": lambda p, v: (F.softmax(p, dim=1), v.softmax(-1)),
    "one value": lambda p, v: (p, torch.tanh(v[:, 1:2]).squeeze()),
}


@pytest.mark.parametrize("name", [*JOINS, *FINISHES])
def test_the_ways_that_users_join_layers(name):
    torch.manual_seed(0)
    network = Parts(JOINS[name]) if name in JOINS else Parts(excite, FINISHES[name])
    with torch.inference_mode():
        reading = Reading(*[name == "probabilities"] * 2)
        assert_runs_as_torch_does(network, torch.randn(14, 3, 4, 5), reading)


def write_through_a_view(net, h):
    h[:, :2].relu_()
    return h


def write_into_a_constant(net, h):
    total = torch.zeros(h.shape)
    flat = total.flatten(1)
    total += h
    return flat


def catch_errors(net, h):
    try:
        return h * 2 if h[:, 0, 0, 0].tolist()[0] > 99 else h
    except Exception:
        return h


UNKNOWN = {
    "a branch": lambda net, h: h * 2 if h.max() > 99 else h,
    "a branch by numpy": lambda net, h: h * 2 if np.asarray(h).max() > 99 else h,
    "a branch that catches errors": catch_errors,
    "a write through a view": write_through_a_view,
    "a write into a constant": write_into_a_constant,
    "rows that swap": lambda net, h: h.flip(0),
    "rows that mix": lambda net, h: h - h.mean((0, 1), keepdim=True),
    "a constant for each cell": lambda net, h: h + torch.arange(5.0),
    "another precision": lambda net, h: h.to(torch.bfloat16).float(),
    "dropout that stays on": lambda net, h: F.dropout(h),
    "a scaled sum": lambda net, h: torch.add(h, h, alpha=2),
    "dilation": lambda net, h: F.conv2d(h, net.conv.weight, padding=2, dilation=2),
    "groups": lambda net, h: F.conv2d(h, net.conv.weight[:, :3], padding=1, groups=2),
    "another activation": lambda net, h: F.gelu(h),
}


@pytest.mark.parametrize("name", UNKNOWN)
def test_what_the_kernel_cannot_do_is_left_to_others(name):
    network, obs = Parts(UNKNOWN[name]).eval(), torch.randn(4, 3, 4, 5)
    with torch.no_grad():
        assert network(obs)[0].shape == (4, 7)
    assert trace_program(network, obs, Reading()) is None


def test_a_network_whose_filters_would_take_too_much_memory_is_left_to_others(monkeypatch):
    network, obs = ResNet((4, 6, 7), 7, 64, 2).eval(), torch.randn(4, 4, 6, 7)
    floats = trace_program(network, obs, Reading()).nbytes // 4
    monkeypatch.setattr(tracing, "_MOST_WEIGHTS", int(0.9 * floats))
    assert trace_program(network, obs, Reading()) is None


def test_a_nan_reaches_its_own_boards_outputs_alone():
    torch.manual_seed(0)
    network, obs = Parts(JOINS["activations"]).eval(), torch.randn(9, 3, 4, 5)
    program = trace_program(network, obs, Reading())
    obs[4, 0, 3, 4] = torch.nan
    assert np.isnan(np.column_stack(program(obs.numpy()))).any(1).nonzero()[0].tolist() == [4]


def test_threads_and_programs_do_not_disturb_each_other():
    torch.manual_seed(0)
    cases = []
    for shape, width in [((2, 3, 3), 4), ((2, 9, 9), 40), ((4, 6, 7), 16)]:
        obs = torch.randn(8, *shape)
        program = assert_runs_as_torch_does(ResNet(shape, 5, width, 1), obs)
        cases.append((program, obs.numpy(), program(obs.numpy())[0]))

    def is_repeated(i):
        program, obs, expected = cases[i % 3]
        return np.array_equal(program(obs)[0], expected)

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(is_repeated, range(300)))
