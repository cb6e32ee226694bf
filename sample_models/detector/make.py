"""Train a tiny detector of drawn shapes and export it, with pictures to run it on. Needs torch, onnx and Pillow.

Its one output is laid out as YOLOv8's: [batch, 4 + classes, boxes], with centred boxes in pixels and no suppression.
"""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn

HERE = Path(__file__).parent
CLASSES = ("disc", "square", "triangle")
SIDE = 96
STRIDE = 8
WIDTH, HEIGHT = 144, 96
MEAN = np.float32([0.485, 0.456, 0.406])
STD = np.float32([0.229, 0.224, 0.225])
STEPS = 1500
BATCH = 24
PICTURES = 160


def draw(random: np.random.Generator) -> tuple[Image.Image, np.ndarray]:
    """Return a picture of bright shapes on a dark ground, and a row of corners and a class for each shape."""
    picture = Image.new("RGB", (WIDTH, HEIGHT), tuple(random.integers(0, 90, 3).tolist()))
    pen = ImageDraw.Draw(picture)
    rows: list[list[int]] = []
    for _ in range(12):
        side = int(random.integers(22, 40))
        left = int(random.integers(WIDTH - side))
        top = int(random.integers(HEIGHT - side))
        right, bottom = left + side, top + side
        if any(left < row[2] + 2 and row[0] < right + 2 and top < row[3] + 2 and row[1] < bottom + 2 for row in rows):
            continue
        kind = int(random.integers(len(CLASSES)))
        colour = tuple(random.integers(130, 256, 3).tolist())
        if CLASSES[kind] == "disc":
            pen.ellipse((left, top, right, bottom), colour)
        elif CLASSES[kind] == "square":
            pen.rectangle((left, top, right, bottom), colour)
        else:
            pen.polygon([(left, bottom), (right, bottom), ((left + right) // 2, top)], colour)
        rows.append([left, top, right, bottom, kind])
    return picture, np.float32(rows)


def prepared(picture: Image.Image, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the picture letterboxed and normalised, and its rows moved with it."""
    scale = SIDE / WIDTH
    height = round(HEIGHT * scale)
    top = (SIDE - height) // 2
    canvas = Image.new("RGB", (SIDE, SIDE), (114, 114, 114))
    canvas.paste(picture.resize((SIDE, height), Image.Resampling.BILINEAR), (0, top))
    pixels = (np.asarray(canvas, np.float32) / 255 - MEAN) / STD
    return pixels.transpose(2, 0, 1), rows * [scale, scale, scale, scale, 1] + [0, top, 0, top, 0]


def convolution(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        sizes = [(3, 8, 2), (8, 16, 2), (16, 32, 2), (32, 32, 1)]
        self.backbone = nn.Sequential(*(convolution(*each) for each in sizes))
        self.boxes = nn.Conv2d(32, 4, 1)
        self.classes = nn.Conv2d(32, len(CLASSES), 1)
        steps = (torch.arange(SIDE // STRIDE) + 0.5) * STRIDE
        centres = torch.stack(torch.meshgrid(steps, steps, indexing="xy")).flatten(1)
        self.register_buffer("anchors", torch.cat([centres, torch.full_like(centres, 20)])[None])

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = self.backbone(images)
        boxes = self.boxes(features).flatten(2) * STRIDE + self.anchors
        return torch.cat([boxes, self.classes(features).flatten(2).sigmoid()], 1)


def targets(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the wanted output. Each cell near a shape's centre answers for it, so its box is found several times."""
    wanted = np.zeros((4 + len(CLASSES), centres.shape[1]), np.float32)
    for left, top, right, bottom, kind in rows:
        box = np.float32([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top])
        is_near = (abs(centres - box[:2, None]) < 0.75 * STRIDE).all(0)
        wanted[:4, is_near] = box[:, None]
        wanted[4 + int(kind), is_near] = 1
    return wanted


def train(random: np.random.Generator) -> Detector:
    model = Detector()
    samples = [prepared(*draw(random)) for _ in range(3000)]
    images = torch.from_numpy(np.stack([pixels for pixels, _ in samples]))
    wanted = torch.from_numpy(np.stack([targets(rows, model.anchors[0, :2].numpy()) for _, rows in samples]))
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=STEPS)
    for _ in range(STEPS):
        batch = torch.randint(len(images), (BATCH,))
        found = model(images[batch])
        is_object = wanted[batch, 4:].amax(1, keepdim=True)
        distance = ((found[:, :4] - wanted[batch, :4]).abs() * is_object).sum() / is_object.sum()
        optimizer.zero_grad()
        (nn.functional.binary_cross_entropy(found[:, 4:], wanted[batch, 4:]) * 30 + distance / 10).backward()
        optimizer.step()
        schedule.step()
    return model.eval()


def main() -> None:
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    model = train(random)
    drawn = [draw(random) for _ in range(PICTURES)]
    (HERE / "pictures").mkdir(exist_ok=True)
    for number, (picture, _) in enumerate(drawn):
        picture.quantize(16).save(HERE / "pictures" / f"{number:03}.png", optimize=True)
    images, rows = prepared(*drawn[0])
    torch.onnx.export(
        model,
        (torch.from_numpy(images[None]),),
        HERE / "model.onnx",
        input_names=["images"],
        output_names=["raw"],
        dynamic_axes={"images": {0: "batch"}, "raw": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    np.savez_compressed(HERE / "inputs.npz", images=images[None])
    print("The sample shows", rows.round(1).tolist())


if __name__ == "__main__":
    main()
