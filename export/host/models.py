"""The built-in networks, and a user's own. Each maps [batch, channel, time] to logits."""

import inspect
from collections import OrderedDict
from collections.abc import Callable

import torch
from torch import nn

from export.errors import ModelError, describe
from export.host.probing import PROBE_BATCH, probe_windows, run_module
from export.host.small_cnn import small_cnn
from export.user_code import load_object


def paper_cnn(window: int, channels: int, classes: int, width: int = 64) -> nn.Module:
    """The network of CA-AFP (Jha, Shukla and Lone, arXiv:2603.01739)."""
    if window < 4:
        raise ModelError(
            f"paper-cnn halves its window twice, so it needs 4 samples or more, not {window}; "
            'a task made of features needs model = "mlp"'
        )
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for block, inputs in ((1, channels), (2, width)):
        layers[f"conv{block}"] = nn.Conv1d(inputs, width, 5, padding="same")
        layers[f"relu{block}"] = nn.ReLU()
        layers[f"pool{block}"] = nn.MaxPool1d(2)
        layers[f"drop{block}"] = nn.Dropout(0.3)
    layers.update(
        flatten=nn.Flatten(),
        dense=nn.Linear(width * (window // 4), 32),
        relu3=nn.ReLU(),
        drop3=nn.Dropout(0.2),
        head=nn.Linear(32, classes),
    )
    return _initialised(nn.Sequential(layers), nn.init.xavier_uniform_)


def mlp(window: int, channels: int, classes: int, width: int = 16) -> nn.Module:
    """The network of CovFedAvg (Lucchetti and Völp, arXiv:2610.39902)."""
    layers = OrderedDict(
        flatten=nn.Flatten(),
        dense=nn.Linear(window * channels, width),
        tanh=nn.Tanh(),
        head=nn.Linear(width, classes),
    )
    return _initialised(
        nn.Sequential(layers), lambda kernel: nn.init.normal_(kernel, std=kernel.shape[1] ** -0.5)
    )


BUILT_IN: dict[str, Callable[..., nn.Module]] = {"paper-cnn": paper_cnn, "small-cnn": small_cnn, "mlp": mlp}


def build_module(
    spec: str, *, window: int, channels: int, classes: int, seed: int, width: int | None = None
) -> nn.Module:
    """Builds a built-in network or `my_file.py:build`, with initial weights fixed by the seed."""
    sizes = {"channels": channels, "window": window, "classes": classes}
    if width is not None:
        sizes["width"] = width
    for name, size in sizes.items():
        if size < 1:
            raise ModelError(f"a model's {name} must be 1 or more, not {size}")
    if spec not in BUILT_IN and ".py" not in spec:
        raise ModelError(f"unknown model {spec!r}: use {', '.join(BUILT_IN)} or my_file.py:build")

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed % 2**64)
        module = _call_builder(spec, BUILT_IN.get(spec) or load_object(spec), sizes)
        # This first run also creates the weights of lazy layers, so it belongs under the seed.
        logits = run_module(module, probe_windows(PROBE_BATCH, channels, window), training=False)
    if logits.shape != (PROBE_BATCH, classes):
        raise ModelError(
            f"{spec} must return logits of shape [batch, {classes}], "
            f"but returned {list(logits.shape)} for a batch of {PROBE_BATCH}"
        )
    return module


def _call_builder(spec: str, builder: object, sizes: dict[str, int]) -> nn.Module:
    expected = "must be a function that returns a torch.nn.Module, or a Module class"
    if isinstance(builder, nn.Module) or not callable(builder):
        raise ModelError(f"{spec} {expected}, but is an instance of {type(builder).__name__}")
    try:
        module = builder(**_keywords(spec, builder, sizes))
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(f"{spec} failed to build the model: {describe(error)}") from error
    if not isinstance(module, nn.Module):
        raise ModelError(f"{spec} {expected}, but returned {type(module).__name__}")
    return module


def _keywords(spec: str, builder: Callable[..., object], sizes: dict[str, int]) -> dict[str, int]:
    keywords = {}
    for name, parameter in inspect.signature(builder).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if name in sizes:
            keywords[name] = sizes[name]
        elif parameter.default is parameter.empty:
            raise ModelError(
                f"{spec} requires {name!r}, but can be given only channels, window, classes "
                "and, if the recipe sets it, width; give any other parameter a default"
            )
    return keywords


def _initialised(module: nn.Module, fill_kernel: Callable[[torch.Tensor], object]) -> nn.Module:
    for parameter in module.parameters():
        (fill_kernel if parameter.dim() > 1 else nn.init.zeros_)(parameter)
    return module
