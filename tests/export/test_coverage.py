"""The many ways in which users write the supported layers."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.export.reference import Custom, around, assert_matches_torch, with_head


def in_place(x):
    y = x * 2
    y += x
    y -= 0.5
    y *= 3
    y /= 2
    F.leaky_relu(y.sub_(1), 0.3, inplace=True)
    y = y + 0.5
    y.relu_()
    return y


def unpacked_shape(x):
    batch, channels, length = x.shape
    assert x.dim() == 3 and len(x) == batch
    return x.reshape(batch * channels, 1, length).mean(2).view(batch, channels)


def without_gradient(x):
    with torch.no_grad():
        level, first = x.contiguous().mean(2, keepdim=True), x[:, :1]
    return x - level + first + x.detach().tanh()


FUNCTIONS = {
    "in place": in_place,
    "unpacked shape": unpacked_shape,
    "no_grad and detach": without_gradient,
    "view": lambda x: x.view(x.size(0), -1),
    "flatten": lambda x: torch.flatten(x, 1).unflatten(1, (2, -1)),
    "permute": lambda x: torch.permute(x.permute(0, 2, 1).contiguous(), (0, 2, 1)).mT,
    "four axes": lambda x: x.reshape(-1, 2, 2, 12).permute([0, 3, 1, 2]).amax((1, 3)),
    "squeeze": lambda x: x.mean(-1, keepdim=True).squeeze(-1).unsqueeze(1),
    "slices": lambda x: x[:, 1:, 2:-1:3] + x[:, :1, -1, None] + x[..., 0][:, None, 1:],
    "differences": lambda x: x[..., 1:] - x[..., :-1],
    "chunk": lambda x: x.chunk(2, dim=1)[0] * torch.chunk(x, 2, 1)[1].sigmoid(),
    "split": lambda x: torch.cat(x.split([5, 7], 2)[::-1], dim=-1) + torch.split(x, 3, dim=1)[1],
    "stack": lambda x: torch.stack(x.unbind(1)[1:], dim=-1) + x.narrow(2, 1, 3).sum(1)[:, None],
    "pad": lambda x: F.pad(x, (3, -2, 1, 0), value=0.5),
    "numbers": lambda x: (2 - x) * 3 / 4 + 1 / (2 + x**2) - (-x) + torch.sub(x, x.tanh(), alpha=2),
    "constants": lambda x: x * torch.arange(12) + torch.tensor([[1.0], [2.0], [3.0], [4.0]]),
    "powers": lambda x: x.pow(3) + (x.abs() + 1) ** -1.5 + (x.square() + 1).rsqrt() + x.exp().log1p(),
    "clamp": lambda x: x.clamp(-0.2, 0.3) + x.clamp(min=0.1) + x.clamp_max(0),
    "standardise": lambda x: (x - x.mean(2, keepdim=True)) / (x.std(2, keepdim=True) + 1e-3),
    "spread": lambda x: x.var(2, unbiased=False).sqrt().log() + torch.std(x, dim=-1, correction=0),
    "extremes": lambda x: torch.cat([torch.max(x, dim=2)[0], x.amin(-1), x.max(1).values], 1),
    "numpy keywords": lambda x: x.sum(axis=1, keepdims=True),
    "attention": lambda x: (x * x.mean(1, keepdim=True).softmax(-1)).sum(2),
    "log_softmax": lambda x: F.log_softmax(x, dim=1) + F.softmax(x, 2),
    "expand": lambda x: torch.cat([x, x.mean(2, keepdim=True).expand_as(x)], 1),
    "pools": lambda x: F.max_pool1d(F.relu(x), 2) + F.avg_pool1d(x, kernel_size=2) + torch.max_pool1d(x, 2),
    "shared relu": lambda x: torch.cat([F.max_pool1d(y := x.relu(), 2), y], 2),
    "norms": lambda x: F.layer_norm(x, (12,)) + F.group_norm(x, 2),
    "gates": lambda x: x.amax(2, keepdim=True) * x.tanh() / (x[..., :1].exp() + x.sigmoid()),
    "casts": lambda x: x.clone().to(x.device).type_as(x),
}

LAYERS = [
    *(kind(inplace=True) for kind in (nn.ReLU, nn.ReLU6, nn.ELU, nn.SiLU, nn.Hardswish, nn.SELU, nn.Mish)),
    *(nn.LeakyReLU(0.2), nn.ELU(0.5), nn.GELU(), nn.GELU("tanh"), nn.Softplus(), nn.Softplus(2, 1)),
    *(nn.Hardtanh(-2, 0.5), nn.Hardsigmoid(), nn.Softsign(), nn.PReLU(), nn.PReLU(4), nn.Softmax(1)),
    *(nn.Dropout(0.4, inplace=True), nn.Dropout(0), nn.Dropout(1), nn.Dropout1d(), nn.Identity()),
    *(nn.InstanceNorm1d(4, affine=True), nn.GroupNorm(2, 4, affine=False), nn.LayerNorm(12, bias=False)),
    *(nn.ConstantPad1d((2, 0), 0.0), nn.AdaptiveAvgPool1d(1)),
]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    assert_matches_torch(around(FUNCTIONS[name]), 12, 3)


@pytest.mark.parametrize("layer", LAYERS, ids=str)
def test_layers(layer):
    # Scaled, so that values pass the kinks at ±3 and 6.
    assert_matches_torch(around(lambda self, x: self.layer(x * 6), layer=layer), 12, 3)


def test_functional_dropout_follows_the_training_flag():
    module = around(Custom(lambda self, x: F.dropout(x.flatten(1), 0.25, training=self.training))).eval()
    graph = assert_matches_torch(module, 12, 3)
    assert [(each.shape, each.rate) for each in graph.program.dropouts] == [((1, 48), 0.25)]
    assert not any(layer.training for layer in module.modules())


def test_shared_unused_and_frozen_parameters():
    module = around(
        lambda self, x: self.frozen(self.shared(self.shared(x).tanh())),
        shared=nn.Conv1d(4, 4, 3),
        unused=nn.Linear(2, 2),
        frozen=nn.Conv1d(4, 2, 1).requires_grad_(False),
    )
    graph = assert_matches_torch(module, 12, 3)
    assert [tensor.name for tensor in graph.layout.tensors] == [name for name, _ in module.named_parameters()]
    frozen = [tensor.name for tensor in graph.layout.tensors if tensor.frozen]
    assert frozen == ["1.frozen.weight", "1.frozen.bias"]
    assert [tensor.name for tensor, _ in graph.layout.kernels()] == [
        "0.weight",
        "1.shared.weight",
        "3.weight",
    ]


def test_bare_parameters_and_buffers():
    middle = Custom(
        lambda self, x: F.conv1d((x - self.level[:, None]) * self.gain, self.smooth, groups=4) @ self.mix.t(),
        gain=nn.Parameter(torch.tensor(1.5)),
        mix=nn.Parameter(torch.randn(5, 10)),
    )
    middle.register_buffer("level", torch.randn(4))
    middle.register_buffer("smooth", torch.full((4, 1, 3), 1 / 3))
    graph = assert_matches_torch(around(middle), 12, 3)
    assert {tensor.name: tensor.kernel for tensor in graph.layout.tensors}.items() >= {
        ("1.gain", False),
        ("1.mix", True),
    }


def test_a_network_that_normalises_each_window():
    def forward(self, x):
        level, spread = x.mean(2), x.std(2) + 1e-3
        y = self.body((x - level[..., None]) / spread[..., None])
        return torch.cat([y.mean(2), y.amax(2), level, spread.log()], 1)

    body = nn.Sequential()
    for inputs in (3, 32, 32):
        body.extend([nn.Conv1d(inputs, 32, 5, 2, 2), nn.ReLU()])
    graph = assert_matches_torch(with_head([Custom(forward, body=body)], 200, 3), 200, 3)
    assert len(graph.blob) < 2000
