import torch

WIDTH = 512


def build() -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    torch.manual_seed(0)
    layers = [torch.nn.Linear(256, WIDTH), torch.nn.ReLU(), torch.nn.Linear(WIDTH, 8)]
    return torch.nn.Sequential(*layers), {"features": torch.randn(64, 256)}
