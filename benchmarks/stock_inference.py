"""The script that a user of stock MONAI would write to apply one of the papers' networks to a folder.

Usage: ``python -m benchmarks.stock_inference RUN FOLDER OUT``. A segmenter writes each volume's mask. A classifier
takes pictures in batches, and writes their probabilities and Grad-CAMs. Nothing is checked, measured or reported.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from monai import transforms
from monai.bundle import ConfigParser
from monai.data import Dataset, ThreadDataLoader
from monai.inferers import SliceInferer
from PIL import Image

BATCH = 16


def main(run: Path, folder: Path, output: Path) -> None:
    config = ConfigParser(ConfigParser.load_config_file(run / "configs" / "inference.json"))
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    network = config.get_parsed_content("network_def").eval().requires_grad_(False)
    network.load_state_dict(torch.load(run / "models" / "model.pt", weights_only=True))
    apply = classify if "num_classes" in config else segment
    with torch.autocast("cuda", enabled=device.type == "cuda"):
        apply(network.to(device), sorted(folder.iterdir()), config["size"], device, output)


def segment(network: torch.nn.Module, paths: list[Path], size: int, device: torch.device, output: Path) -> None:
    load = [transforms.LoadImage(ensure_channel_first=True), transforms.ScaleIntensityRange(-1250, 250, 0, 1, True)]
    inferer = SliceInferer(spatial_dim=2, roi_size=(size, size), sw_batch_size=BATCH)
    save = transforms.SaveImage(output, output_dtype=np.uint8, resample=False, print_log=False)
    for (volume,) in ThreadDataLoader(Dataset(paths, transforms.Compose(load)), batch_size=1):
        logits = inferer(transforms.Resize((size, size, -1))(volume)[None].to(device), network)[0]
        save(transforms.Resize(volume.shape[1:], mode="trilinear")(logits.float()) > 0)


def classify(network: torch.nn.Module, paths: list[Path], size: int, device: torch.device, output: Path) -> None:
    load = transforms.LoadImage(ensure_channel_first=True, reader="PILReader", converter=lambda p: p.convert("L"))
    steps = transforms.Compose([load, transforms.Resize((size, size)), transforms.ScaleIntensity()])
    probabilities = []
    for batch in ThreadDataLoader(Dataset(paths, steps), batch_size=BATCH):
        maps = network.features(batch.as_tensor().to(device)).requires_grad_()
        logits = network.head(maps)
        (gradient,) = torch.autograd.grad(logits.amax(1).sum(), maps)
        heats = (gradient.mean((2, 3), keepdim=True) * maps).sum(1).relu().detach().float().cpu()
        for heat, row in zip(heats, logits.softmax(1).tolist(), strict=True):
            grey = Image.fromarray((255 * heat / heat.max().clamp_min(1e-9)).byte().numpy())
            grey.resize((size, size)).save(output / f"{len(probabilities)}.png")
            probabilities.append(row)
    np.savetxt(output / "results.csv", probabilities, delimiter=",")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
