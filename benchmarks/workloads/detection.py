"""detr-resnet-50, exported once for images of any size."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads.exports import Recipe, exported
from benchmarks.workloads.models import images
from benchmarks.workloads.workload import Case, Workload
from saturant.tools.bench.peers import Feeds

REPOSITORY = "facebook/detr-resnet-50"
#: The model's own preprocessing brings a photograph of 480 by 640 to the last of these.
SIZES = ((2, 203, 157), (1, 480, 640), (1, 800, 1066))

_PARTS = {"conv": "convolution", "bn": "normalization", "0": "convolution", "1": "normalization"}


def pictures(batch: int, height: int, width: int) -> Feeds:
    """Each picture after the first is padded further on the right."""
    is_inside = np.arange(width) < np.linspace(width, width / 2, batch)[:, None, None]
    mask = np.broadcast_to(is_inside, (batch, height, width)).astype(np.int64)
    pixels = images(batch, height, width)["pixel_values"] * is_inside[:, None]
    return {"pixel_values": pixels, "pixel_mask": mask}


def _renamed(name: str) -> str:
    """A weight of `timm`'s ResNet, as that of `transformers` calls it."""
    name = re.sub(r"model\.(conv|bn)1", lambda x: f"model.embedder.embedder.{_PARTS[x[1]]}", name)
    name = re.sub(r"layer(\d)\.", lambda x: f"encoder.stages.{int(x[1]) - 1}.layers.", name)
    name = re.sub(r"(conv|bn)(\d)", lambda x: f"layer.{int(x[2]) - 1}.{_PARTS[x[1]]}", name)
    return re.sub(r"downsample\.(\d)", lambda x: f"shortcut.{_PARTS[x[1]]}", name)


def create() -> Any:
    """The published weights, in a backbone that needs neither `timm` nor `torchvision`."""
    import transformers
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    config = transformers.DetrConfig.from_pretrained(REPOSITORY)
    config.backbone_config = transformers.ResNetConfig(out_indices=[1, 2, 3, 4])
    weights = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    model, report = transformers.DetrForObjectDetection.from_pretrained(
        None,
        config=config,
        state_dict={_renamed(name): x for name, x in weights.items() if "tracked" not in name},
        output_loading_info=True,
    )
    assert not report["missing_keys"], report["missing_keys"]
    return model


RECIPE = Recipe(
    "detr-resnet-50",
    create,
    partial(pictures, 2, 160, 224),
    {
        "pixel_values": {0: "batch_size", 2: "height", 3: "width"},
        "pixel_mask": {0: "batch_size", 1: "height", 2: "width"},
    },
    ("logits", "pred_boxes"),
)


def detr(folder: Path) -> Workload:
    cases = (Case("x".join(map(str, size)), pictures(*size), size[0] == 1) for size in SIZES)
    return Workload(exported(RECIPE), tuple(cases))
