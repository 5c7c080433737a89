import pytest
import torch
from torch.nn import functional

from learner.mlp import Mlp, MlpShape
from learner.normaliser import STD_FLOOR, Normaliser
from learner.trainable import Trainable

CPU = torch.device("cpu")


def reference(mlp, flat, x):
    """The same networks in plain autograd."""
    *hidden, (last_weight, last_bias) = mlp.views(flat)
    for weight, bias in hidden:
        x = x @ weight + bias
        x = functional.layer_norm(x, x.shape[-1:]) if mlp.shape.layer_norm else x
        x = functional.leaky_relu(x, mlp.shape.negative_slope)
    return x @ last_weight + last_bias


@pytest.mark.parametrize("outputs", [1, 3, 20])
@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize("negative_slope", [0.0, 0.1])
@pytest.mark.parametrize("hidden", [(17,), (7, 1, 5)])
def test_gradients_are_autograds(outputs, layer_norm, negative_slope, hidden):
    torch.manual_seed(0)
    mlp = Mlp(MlpShape(2, 4, hidden, outputs, layer_norm, negative_slope), CPU)
    mlp.flat.normal_()
    flat, x = mlp.flat.clone().requires_grad_(), torch.randn(2, 9, 4, requires_grad=True)
    expected = reference(mlp, flat, x)
    flat_grad, x_grad = torch.autograd.grad(expected.square().sum(), [flat, x])

    torch.testing.assert_close(mlp(x.detach()), expected)
    mlp.through(x).square().sum().backward()
    torch.testing.assert_close(x.grad, x_grad, rtol=1e-3, atol=1e-3)
    assert not mlp.gradient.any()
    mlp.learning(x.detach()).square().sum().backward()
    torch.testing.assert_close(mlp.gradient, flat_grad, rtol=1e-3, atol=1e-3)


def test_steps_are_those_of_torchs_adam_with_decay_and_clipping():
    generator = torch.Generator().manual_seed(0)
    ours = Trainable(MlpShape(2, 4, (8,), 1), CPU, generator, lr=0.01, weight_decay=0.1, max_grad_norm=0.5)
    flat = ours.online.flat.clone().requires_grad_()
    adam = torch.optim.Adam([flat], lr=0.01, weight_decay=0.1)
    for _ in range(10):
        x = torch.randn(2, 16, 4, generator=generator)
        ours.minimise((ours.online.learning(x) - 5).square().mean())
        adam.zero_grad()
        (reference(ours.online, flat, x) - 5).square().mean().backward()
        assert torch.nn.utils.clip_grad_norm_([flat], 0.5) > 0.5
        adam.step()
    torch.testing.assert_close(ours.online.flat, flat.detach())


def test_the_normaliser_has_the_statistics_of_all_it_has_seen():
    torch.manual_seed(0)
    parts = [torch.randn(rows, 3) * size + size for rows, size in ((5, 1), (100, 1000), (30, 10))]
    normaliser = Normaliser(3, CPU)
    for part in parts:
        normaliser.observe(part)
    torch.testing.assert_close(normaliser.mean, torch.cat(parts).mean(0))
    torch.testing.assert_close(normaliser.scale, 1 / (torch.cat(parts).std(0, correction=0) + STD_FLOOR))
