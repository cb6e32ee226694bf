"""onnxruntime's own operators that NVIDIA's parser takes by their name."""

from __future__ import annotations

from workbench.importers.activations import gelu
from workbench.importers.constants import range_
from workbench.importers.indexing import gather_nd, trilu
from workbench.importers.normalization import rms_normalization
from workbench.importers.registry import importer
from workbench.importers.resampling import grid_sample
from workbench.model.schemas import MICROSOFT
from workbench.ops import Tensor

importer("GatherND", domain=MICROSOFT)(gather_nd)
importer("Gelu", domain=MICROSOFT)(gelu)
importer("GridSample", domain=MICROSOFT)(grid_sample)
importer("Range", domain=MICROSOFT)(range_)
importer("Trilu", domain=MICROSOFT)(trilu)
importer("SimplifiedLayerNormalization")(rms_normalization)


@importer("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_normalization(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, None, None, Tensor]:
    summed = (x if bias is None else x + bias) + skip
    return rms_normalization(summed, scale, epsilon=epsilon), None, None, summed
