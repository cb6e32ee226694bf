"""Train a small CNN on handwritten digits and export it. Needs torch, onnx and scikit-learn.

The images are scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak,
from the UCI Machine Learning Repository.
"""

from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

HERE = Path(__file__).parent
EPOCHS = 30
BATCH = 50


class Convolution(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.norm(self.conv(x))


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = Convolution(channels, channels)
        self.second = Convolution(channels, channels)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x + self.second(self.first(x).relu())).relu()


class Digits(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = Convolution(1, 16)
        self.block = Residual(16)
        self.pool = nn.MaxPool2d(2)
        self.widen = Convolution(16, 32)
        self.average = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Linear(32, 10)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features = self.pool(self.block(self.stem(image).relu()))
        return self.classifier(self.average(self.widen(features).relu()).flatten(1))


def train(images: torch.Tensor, labels: torch.Tensor) -> Digits:
    model = Digits()
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=EPOCHS * len(images) // BATCH)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
            schedule.step()
    return model.eval()


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    seen, held_out, seen_labels, labels = train_test_split(
        images, digits.target, train_size=1200, stratify=digits.target, random_state=0
    )
    torch.onnx.export(
        train(torch.from_numpy(seen), torch.from_numpy(seen_labels)),
        (torch.from_numpy(held_out[:8]),),
        HERE / "model.onnx",
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
        do_constant_folding=False,  # Folding would merge each BatchNormalization into its Conv.
    )
    np.savez_compressed(HERE / "inputs.npz", image=held_out[:8])
    np.savez_compressed(HERE / "labelled.npz", image=held_out, labels=labels)
    np.savez_compressed(HERE / "calibration.npz", image=seen[:256])


if __name__ == "__main__":
    main()
