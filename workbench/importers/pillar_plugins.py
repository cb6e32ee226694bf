"""NVIDIA's three plugins for PointPillars, with what they compute: points to pillars, those to a map, and boxes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from workbench import ops
from workbench.importers.plugins import (
    Meaning,
    past_its_buffers,
    plugin_float,
    require_integers,
    require_layout,
    stock_plugin,
)
from workbench.network import dims
from workbench.network.dtypes import FLOAT32, INT32, Array
from workbench.network.types import TensorType, same_size
from workbench.support.errors import InvalidModel, Unsupported

_GENERATOR = "VoxelGeneratorPlugin"
_SCATTER = "PillarScatterPlugin"
_SCATTERED_FEATURES = 64
_MOST_POINTS = 64
_POINT_VALUES = 4
_POINT_FEATURES = 10
_BOX_VALUES = 7
_TURNS = 2
"""How many anchors each class has."""


@stock_plugin(_GENERATOR, 2)
def voxel_generator(
    points: TensorType,
    counts: TensorType,
    *,
    max_num_points_per_voxel: int,
    max_voxels: int,
    point_cloud_range: Sequence[float],
    voxel_feature_num: int,
    voxel_size: Sequence[float],
) -> Meaning:
    require_layout("the points", points, "batch", "points", "values")
    batch = points.shape[0]
    require_layout("the numbers of points", counts, batch)
    require_integers("the numbers of points", counts)
    _require_lengths(point_cloud_range=(point_cloud_range, 6), voxel_size=(voxel_size, 3))
    if min(max_num_points_per_voxel, max_voxels, voxel_feature_num, *voxel_size) <= 0:
        raise InvalidModel("The size of a pillar, and the numbers of pillars, points and features, must be positive.")
    if max_num_points_per_voxel > _MOST_POINTS:
        raise Unsupported(
            f"A pillar has {max_num_points_per_voxel} points, but the plugin has room for {_MOST_POINTS}.",
            hint="Export with fewer points in a pillar.",
        )
    shape = (max_voxels, max_num_points_per_voxel, voxel_feature_num)
    results = [
        TensorType(plugin_float(points, allowed=[FLOAT32]), (batch, *shape)),
        TensorType(INT32, (batch, max_voxels, 4)),
        TensorType(INT32, (batch,)),
    ]
    low, high = np.array(point_cloud_range, FLOAT32).reshape(2, 3)
    grid = _Grid(low, high, np.array(voxel_size, FLOAT32))
    # For other points or a taller grid, the plugin's own offsets disagree with each other.
    if points.shape[2] != _POINT_VALUES or voxel_feature_num > _POINT_FEATURES or grid.cells[2] != 1:
        return Meaning(results, None)
    ops.warn(
        "On a GPU the pillars, and the points in each, come in any order. Where there are more than fit, "
        "it keeps any of them, and the CPU the first."
    )
    return Meaning(results, partial(_pillars, grid, shape))


@dataclass(frozen=True, eq=False)
class _Grid:
    """The space that is divided into pillars. Each field has x, y and z."""

    low: Array
    high: Array
    size: Array

    @property
    def cells(self) -> Array:
        return np.rint((self.high - self.low) / self.size).astype(np.intp)


def _pillars(grid: _Grid, shape: tuple[int, int, int], clouds: Array, counts: Array) -> tuple[Array, Array, Array]:
    most_pillars, most_points, feature_count = shape
    features = np.zeros((len(clouds), *shape), FLOAT32)
    coordinates = np.zeros((len(clouds), most_pillars, 4), INT32)
    found = np.zeros(len(clouds), INT32)
    width = grid.cells[0]
    for sample, cloud in enumerate(clouds):
        points = cloud[: np.uint32(counts[sample])]
        points = points[((points[:, :3] >= grid.low) & (points[:, :3] < grid.high)).all(1)]
        column, row = ((points[:, :2] - grid.low[:2]) / grid.size[:2]).astype(np.intp).T
        order = np.argsort(row * width + column, kind="stable")
        cells, firsts, pillar = np.unique((row * width + column)[order], return_index=True, return_inverse=True)
        place = np.arange(len(order)) - firsts[pillar]
        is_kept = (pillar < most_pillars) & (place < most_points)
        cells = cells[:most_pillars]
        corners = np.stack([cells % width, cells // width, np.zeros_like(cells)], 1)
        described = _described(points[order[is_kept]], pillar[is_kept], grid.low + (corners + 0.5) * grid.size)
        features[sample, pillar[is_kept], place[is_kept]] = described[:, :feature_count]
        coordinates[sample, : len(cells), 1:] = corners[:, ::-1]
        found[sample] = len(cells)
    return features, coordinates, found


def _described(points: Array, pillar: Array, centres: Array) -> Array:
    """Return each point with its offsets from the mean of its pillar's points, and from the pillar's centre."""
    places = points[:, :3]
    sums = np.zeros_like(centres)
    np.add.at(sums, pillar, places)
    means = sums / np.bincount(pillar, minlength=len(centres))[:, None]
    return np.concatenate([points, places - means[pillar], places - centres[pillar]], 1)


@stock_plugin(_SCATTER, 3)
def pillar_scatter(
    features: TensorType, coordinates: TensorType, counts: TensorType, *, dense_shape: Sequence[int]
) -> Meaning:
    require_layout("the features", features, "batch", "pillars", "features")
    batch, pillars, channels = features.shape
    _require_lengths(dense_shape=(dense_shape, 2))
    if min(dense_shape) < 1:
        raise InvalidModel("The sizes in dense_shape must be positive.")
    if dims.differ(channels, _SCATTERED_FEATURES):
        raise Unsupported(
            f"A pillar has {channels} features, but the plugin always moves {_SCATTERED_FEATURES}, and doesn't check.",
            hint="Export a ScatterND in its place.",
        )
    same_size(dims.volume(coordinates.shape), batch * pillars * 4, "The number of coordinates and 4 for each pillar")
    same_size(dims.volume(counts.shape), batch, "The number of counts and the batch size")
    require_integers("the coordinates", coordinates)
    require_integers("the numbers of pillars", counts)
    result = TensorType(plugin_float(features), (batch, channels, *dense_shape))
    height, width = dense_shape
    return Meaning([result], partial(_scattered, height, width))


def _scattered(height: int, width: int, features: Array, coordinates: Array, counts: Array) -> Array:
    batch, pillars, channels = features.shape
    result = np.zeros((batch, channels, height * width), features.dtype)
    for sample, count in enumerate(counts.ravel().clip(0)):
        if count > pillars:
            raise past_its_buffers(_SCATTER, f"A sample counts {count:,} pillars, but has only {pillars:,}.")
        row, column = coordinates.reshape(batch, pillars, 4)[sample, :count, 2:].T
        if ((row < 0) | (row >= height) | (column < 0) | (column >= width)).any():
            raise past_its_buffers(_SCATTER, f"A pillar lies outside the map of {height} by {width}.")
        result[sample][:, row * width + column] = features[sample, :count].T
    return result.reshape(batch, channels, height, width)


@dataclass(frozen=True, eq=False)
class _Decoder:
    extent: Sequence[float]
    anchors: Array
    """The three sides and the angle of each anchor."""
    floors: Array
    """The height at which each anchor stands."""
    offset: float
    limit_offset: float
    period: float
    least_score: float

    def __call__(self, logits: Array, codes: Array, directions: Array) -> tuple[Array, Array]:
        batch, height, width = logits.shape[:3]
        grid = (batch, height, width, len(self.anchors))
        logits = logits.reshape(*grid, logits.shape[-1] // len(self.anchors))
        scores = np.exp(-np.logaddexp(0, -logits))
        boxes = np.zeros((batch, math.prod(grid[1:]), _BOX_VALUES + 2), FLOAT32)
        counts = np.zeros(batch, INT32)
        for sample in range(batch):
            at = np.nonzero(scores[sample].max(-1) >= np.float32(self.least_score))
            row, column, anchor = at
            x = np.linspace(self.extent[0], self.extent[3], width)[column]
            y = np.linspace(self.extent[1], self.extent[4], height)[row]
            code = codes.reshape(*grid, _BOX_VALUES)[sample][at]
            sides = self.anchors[anchor, :3]
            diagonal = np.hypot(sides[:, 0], sides[:, 1])
            z = code[:, 2] * sides[:, 2] + sides[:, 2] / 2 + self.floors[anchor]
            centre = (code[:, 0] * diagonal + x, code[:, 1] * diagonal + y, z)
            angle = self._heading(code[:, 6] + self.anchors[anchor, 3], directions.reshape(*grid, 2)[sample][at])
            own = scores[sample][at]
            counts[sample] = len(own)
            columns = [*centre, np.exp(code[:, 3:6]) * sides, angle, own.argmax(1), own.max(1)]
            boxes[sample, : len(own)] = np.column_stack(columns)
        return boxes, counts

    def _heading(self, angle: Array, directions: Array) -> Array:
        """Return the angle within one period, and a period on unless the first direction wins."""
        periods = np.floor((angle - self.offset) / self.period + self.limit_offset)
        is_turned = ~(directions[:, 0] > directions[:, 1])
        return angle + (is_turned - periods) * self.period


@stock_plugin("DecodeBbox3DPlugin", 3)
def decode_boxes(
    logits: TensorType,
    codes: TensorType,
    directions: TensorType,
    *,
    point_cloud_range: Sequence[float],
    anchors: Sequence[float],
    anchor_bottom_height: Sequence[float],
    dir_offset: float = 0.78539,
    dir_limit_offset: float = 0.0,
    num_dir_bins: int = 2,
    score_thresh: float = 0.0,
) -> Meaning:
    classes = np.size(anchor_bottom_height)
    count = classes * _TURNS
    _require_lengths(point_cloud_range=(point_cloud_range, 6), anchors=(anchors, count * 4))
    if num_dir_bins < 1 or not classes:
        raise InvalidModel("The plugin needs at least one class, and a positive num_dir_bins.")
    require_layout("the classes' logits", logits, "batch", "height", "width", count * classes)
    batch, height, width, _ = logits.shape
    require_layout("the boxes", codes, batch, height, width, count * _BOX_VALUES)
    require_layout("the directions", directions, batch, height, width, count * 2)
    dtype = plugin_float(logits, codes, directions, allowed=[FLOAT32])
    ops.warn("On a GPU the boxes come in any order, and the rows past their count hold anything. Here those are zeros.")
    decoder = _Decoder(
        extent=point_cloud_range,
        anchors=np.array(anchors, FLOAT32).reshape(count, 4),
        floors=np.repeat(anchor_bottom_height, _TURNS),
        offset=dir_offset,
        limit_offset=dir_limit_offset,
        period=2 * math.pi / num_dir_bins,
        least_score=score_thresh,
    )
    results = [TensorType(dtype, (batch, height * width * count, _BOX_VALUES + 2)), TensorType(INT32, (batch,))]
    return Meaning(results, decoder)


def _require_lengths(**fields: tuple[Sequence[float], int]) -> None:
    for name, (numbers, length) in fields.items():
        if np.shape(numbers) != (length,):
            raise InvalidModel(f"{name} must have {length} numbers, but has {np.size(numbers)}.")
