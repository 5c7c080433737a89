"""Networks such as users write, given to Volley as `encoders.py:NAME`. Some are wrong on purpose."""

import torch
from torch import nn


class Convolution(nn.Module):
    """Reads a vector as a short signal, with a gate on its filters."""

    def __init__(self, shapes):
        super().__init__()
        self.filters = nn.Conv1d(1, 32, kernel_size=2, padding=1)

    def forward(self, vector):
        return nn.functional.glu(self.filters(vector.unsqueeze(1)), dim=1).flatten(1)


def stateful(shapes):
    """Lazy sizes, running statistics, dropout and a weight that is used twice."""
    twice = nn.Linear(8, 8)
    return nn.Sequential(nn.LazyLinear(8), nn.BatchNorm1d(8), nn.Dropout(0.1), twice, nn.GELU(), twice)


class FirstSensorOnly(nn.Module):
    def __init__(self, shapes):
        super().__init__()

    def forward(self, first, *others):
        return first.flatten(1).sin()


class Attention(nn.Module):
    def __init__(self, shapes):
        super().__init__()
        self.embed = nn.Linear(1, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)

    def forward(self, vector):
        return self.layer(self.embed(vector.unsqueeze(2))).flatten(1)


def _computing(function):
    class Computes(nn.Module):
        def __init__(self, shapes):
            super().__init__()
            self.linear = nn.Linear(shapes[0][0], 6)

        def forward(self, x):
            return function(self.linear(x), x)

    return Computes


masking = _computing(lambda y, x: y.masked_fill(x.abs().sum(1, keepdim=True) == 0, 1))
resizing = _computing(
    lambda y, x: nn.functional.interpolate(y.view(-1, 1, 2, 3), (3, 5), mode="bilinear").flatten(1)
)
on_the_cpu = _computing(lambda y, x: y + torch.ones(6))
spectrum = _computing(lambda y, x: torch.fft.rfft(y).abs())
branching = _computing(lambda y, x: y if x.mean() > 0 else -y)
through_numpy = _computing(lambda y, x: y * torch.from_numpy(x[:, :1].numpy() ** 2))
python_length = _computing(lambda y, x: y.view(len(x), -1))
sequence = _computing(lambda y, x: y.view(-1, 2, 3))
squeezed = _computing(lambda y, x: y.squeeze())
pair = _computing(lambda y, x: (y, x))
doubles = _computing(lambda y, x: y.double())
in_place = _computing(lambda y, x: y.sigmoid().mul_(2))
ONE = nn.Linear(3, 4)


class Lookup(nn.Module):
    """Its first value is an id. It has a buffer of float64, and a frozen parameter of integers."""

    def __init__(self, shapes):
        super().__init__()
        self.table = nn.Embedding(3, 4)
        self.register_buffer("factor", torch.tensor([2.0], dtype=torch.float64))
        self.order = nn.Parameter(torch.tensor([3, 1, 0, 2]), requires_grad=False)

    def forward(self, vector):
        return (self.table(vector[:, 0].long())[:, self.order] * self.factor).float()


class Fourier(nn.Module):
    def __init__(self, shapes):
        super().__init__()
        self.frequencies = torch.randn(3, 8)

    def forward(self, vector):
        return (vector @ self.frequencies).sin()


def same_layers(shapes):
    return nn.Sequential(ONE, nn.ReLU())


def other_width(shapes):
    return nn.Linear(5, 4)


def same_module(shapes):
    return ONE


def no_module(shapes):
    return torch.sin


def no_argument():
    return nn.Identity()
