"""Swaps a PyTorch model's Linear and Conv2d layers for clgemm's, for inference.

CPU tensors are operands as they are. Each layer makes a round trip to the device, so a network that
is recorded whole, as in classify.py, is faster.
"""

import torch
from torch import nn

import clgemm


def _bias(layer: nn.Linear | nn.Conv2d) -> torch.Tensor | None:
    return None if layer.bias is None else layer.bias.detach()


class Linear(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weights, self.bias = clgemm.pack(layer.weight.detach().T), _bias(layer)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(clgemm.gemm(x.detach(), self.weights, bias=self.bias))


class Conv2d(nn.Module):
    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        hwio = layer.weight.detach().permute(2, 3, 1, 0)
        self.weights, self.bias = clgemm.pack_conv2d(hwio, layer.groups), _bias(layer)
        self.geometry = {name: getattr(layer, name) for name in ("stride", "padding", "dilation")}

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = clgemm.conv2d(x.detach().permute(0, 2, 3, 1), self.weights, self.bias, **self.geometry)
        return torch.from_numpy(y).permute(0, 3, 1, 2)


def swap_layers(model: nn.Module) -> nn.Module:
    """In place. Subclasses, and padding that is named or not zero, are left to PyTorch."""
    for name, layer in model.named_children():
        if type(layer) is nn.Linear:
            setattr(model, name, Linear(layer))
        elif type(layer) is nn.Conv2d:
            if layer.padding_mode == "zeros" and not isinstance(layer.padding, str):
                setattr(model, name, Conv2d(layer))
        else:
            swap_layers(layer)
    return model


def main() -> None:
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Sequential(nn.Conv2d(32, 32, 3, padding=1, groups=32, bias=False), nn.Conv2d(32, 64, 1)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 10),
    ).eval()
    images = torch.randn(4, 3, 64, 64)
    with torch.no_grad():
        expected = model(images)
        torch.testing.assert_close(swap_layers(model)(images), expected)
    print(model, "gives PyTorch's results.")


if __name__ == "__main__":
    main()
