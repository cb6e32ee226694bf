"""Train a two-block encoder on a made-up task and export it. Needs torch and onnx.

The task is to say which quarter of the vocabulary a padded sequence of tokens favours.
"""

from pathlib import Path

import numpy as np
import torch
from torch import nn

HERE = Path(__file__).parent
VOCABULARY, POSITIONS, WIDTH, HEADS, CLASSES = 100, 128, 32, 2, 4


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.output = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        batch, length, _ = x.shape
        query, key, value = (
            project(x).view(batch, length, HEADS, WIDTH // HEADS).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        scores = query @ key.transpose(2, 3) / (WIDTH // HEADS) ** 0.5 + bias
        return self.output((scores.softmax(-1) @ value).transpose(1, 2).reshape(batch, length, WIDTH))


class FeedForward(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up = nn.Linear(WIDTH, 2 * WIDTH)
        self.down = nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.down(nn.functional.gelu(self.up(x)))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention, self.attention_norm = Attention(), nn.LayerNorm(WIDTH)
        self.mlp, self.mlp_norm = FeedForward(), nn.LayerNorm(WIDTH)

    def forward(self, x: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        x = self.attention_norm(x + self.attention(x, bias))
        return self.mlp_norm(x + self.mlp(x))


class Embeddings(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(POSITIONS, WIDTH)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.tokens(ids) + self.positions(torch.arange(ids.shape[1]))


class MaskBias(nn.Module):
    """The FP16 hazard: float32's minimum becomes -inf, and 0 times -inf is NaN."""

    def forward(self, mask: torch.Tensor) -> torch.Tensor:
        return (1.0 - mask[:, None, None, :].float()) * torch.finfo(torch.float32).min


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embeddings, self.mask = Embeddings(), MaskBias()
        self.blocks = nn.ModuleList(Block() for _ in range(2))
        self.classifier = nn.Linear(WIDTH, CLASSES)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        x, bias = self.embeddings(ids), self.mask(mask)
        for block in self.blocks:
            x = block(x, bias)
        return self.classifier(x[:, 0])


def examples(lengths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    shape, quarter = (len(lengths), int(lengths.max())), VOCABULARY // CLASSES
    labels = torch.randint(CLASSES, shape[:1])
    favoured = labels[:, None] * quarter + torch.randint(quarter, shape)
    ids = torch.where(torch.rand(shape) < 0.5, favoured, torch.randint(VOCABULARY, shape))
    mask = (torch.arange(shape[1]) < lengths[:, None]).long()
    return ids * mask, mask, labels


def main() -> None:
    torch.manual_seed(0)
    model = Encoder()
    optimizer = torch.optim.AdamW(model.parameters(), 0.003)
    for _ in range(400):
        ids, mask, labels = examples(torch.randint(6, 25, (32,)))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(ids, mask), labels).backward()
        optimizer.step()
    ids, mask, _ = examples(torch.tensor([24, 17, 9, 20]))
    axes = {0: "batch", 1: "sequence"}
    torch.onnx.export(
        model.eval(),
        (ids, mask),
        HERE / "model.onnx",
        input_names=["input_ids", "attention_mask"],
        output_names=["logits"],
        dynamic_axes={"input_ids": axes, "attention_mask": axes, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    np.savez_compressed(HERE / "inputs.npz", input_ids=ids.numpy(), attention_mask=mask.numpy())


if __name__ == "__main__":
    main()
