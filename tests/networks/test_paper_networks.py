import pytest
import torch
from monai.visualize import GradCAM
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional

from covmonai.engines import SliceBatchInferer, make_optimizer
from covmonai.engines.saliency import grad_cam
from covmonai.errors import CovmonaiError, UsageError
from covmonai.networks import classifier, frozen_classifier, segmenter
from covmonai.networks.base import Classifier
from covmonai.networks.baseline_segmenters import _unpool
from covmonai.networks.imagenet import BACKBONES, _cut, _published
from covmonai.networks.industry4 import SlidingMean


def takes_a_step_and_predicts(network, size, labels, loss):
    images, inferer = torch.rand(2, 1, size, size), SliceBatchInferer()
    trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimizer, before = make_optimizer("adam", network, "cpu", 1e-4), trainable[-1].clone()
    loss(inferer(images, network.train()), labels).backward()
    optimizer.step()
    assert all(parameter.grad is not None for parameter in trainable)
    assert not torch.equal(trainable[-1], before)
    with torch.no_grad():
        logits = inferer(images, network.eval())
    assert logits.isfinite().all()
    return logits


@pytest.mark.parametrize("name", ["FractalCovNet", "FCN", "SegNet", "U-Net", "ResUNet", "DenseUNet"])
def test_a_segmenter_trains_predicts_and_scripts(name):
    network, masks = segmenter(name, width=4, size=32), torch.rand(2, 1, 32, 32).round()
    assert (
        takes_a_step_and_predicts(network, 32, masks, functional.binary_cross_entropy_with_logits).shape == masks.shape
    )
    torch.testing.assert_close(torch.jit.script(network)(masks), network(masks))


@pytest.mark.parametrize("name", ["crvnet", "fractalcovnet", "industry4", *BACKBONES])
def test_a_classifier_trains_predicts_and_explains(name):
    size = BACKBONES[name].least_size if name in BACKBONES else 16
    network = classifier(name, num_classes=3, width=2, size=size)
    assert takes_a_step_and_predicts(network, size, torch.tensor([0, 2]), functional.cross_entropy).shape == (2, 3)
    images = torch.rand(2, 1, size, size)
    logits, maps = grad_cam(network, SliceBatchInferer("float32"), images)
    torch.testing.assert_close(logits, network(images), rtol=1e-3, atol=1e-4)
    stock = GradCAM(network, "features").compute_map(images[1:])[0, 0].detach()
    torch.testing.assert_close(torch.from_numpy(maps[1]), stock / stock.max().clamp_min(1e-30), rtol=0, atol=0.01)


def test_the_networks_have_the_papers_sizes():
    with torch.device("meta"):
        coirv2 = frozen_classifier("CO-IRv2", num_classes=2, size=224)
        crvnet = classifier("crvnet", num_classes=2, width=16, size=240)
        industry4 = classifier("industry4", num_classes=2, width=16, size=120)
    assert sum(parameter.numel() for parameter in coirv2.parameters() if parameter.requires_grad) == 2_103_810
    assert crvnet.head[-1].weight.shape == (2, 230_400)
    assert industry4.head[2].weight.shape == (120, 55 * 55 * 256)


def test_a_frozen_backbone_stays_as_it_is_and_its_embeddings_stand_for_the_images():
    network = frozen_classifier("inceptionv3", num_classes=2, size=75)
    before = {name: tensor.clone() for name, tensor in network.features.state_dict().items()}
    takes_a_step_and_predicts(network, 75, torch.tensor([0, 1]), functional.cross_entropy)
    assert all(torch.equal(tensor, before[name]) for name, tensor in network.features.state_dict().items())
    images = torch.rand(1, 1, 75, 75)
    assert torch.equal(network(network.embed(images)), network(images))


def test_the_fast_layers_compute_what_pytorchs_do():
    x = torch.rand(2, 3, 8, 6, dtype=torch.float64, requires_grad=True)
    assert torch.equal(SlidingMean()(x), nn.AvgPool2d(3, 1)(x))
    assert torch.autograd.gradcheck(SlidingMean(), x)
    pooled, where = functional.max_pool2d_with_indices(x, 2)
    assert torch.equal(_unpool(pooled, where), functional.max_unpool2d(pooled, where, 2))


def test_grad_cam_is_hottest_where_the_evidence_is():
    decision = nn.Linear(1, 2)
    decision.weight.data = torch.tensor([[-1.0], [1.0]])
    network = Classifier(nn.AvgPool2d(4), nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), decision))
    image = torch.zeros(1, 1, 8, 8)
    image[0, 0, :4, 4:] = 1
    assert grad_cam(network, SliceBatchInferer(), image, 1)[1].tolist() == [[[0, 1], [0, 0]]]
    assert not grad_cam(network, SliceBatchInferer(), image, 0)[1].any()


@pytest.mark.parametrize(("name", "size", "words"), [("lenet", 64, "Choose from"), ("inceptionv3", 64, "at least 75")])
def test_a_network_that_cannot_be_is_refused(name, size, words):
    with pytest.raises(UsageError, match=words):
        classifier(name, num_classes=2, width=2, size=size)


def test_imagenet_weights_load_by_name():
    network = classifier("resnet50", num_classes=2, width=1, size=32)
    network.load_pretrained(True)
    assert torch.equal(network.features[1].conv1.weight, _published("resnet50.a1_in1k", download=True).conv1.weight)


def test_imagenet_weights_load_from_a_folder_whole_or_not_at_all(tmp_path):
    network = classifier("resnet50", num_classes=2, width=1, size=32)
    with pytest.raises(CovmonaiError, match="has no weights"):
        network.load_pretrained(tmp_path)
    weights = {name: tensor + 1 for name, tensor in network.features[1].state_dict().items()}
    save_file(weights, tmp_path / "resnet50.safetensors")
    network.load_pretrained(tmp_path)
    assert torch.equal(network.features[1].conv1.weight, weights.pop("conv1.weight"))
    save_file(weights, tmp_path / "resnet50.safetensors")
    with pytest.raises(CovmonaiError, match=r"lacks conv1\.weight"):
        network.load_pretrained(tmp_path)
    (tmp_path / "resnet50.safetensors").write_text("not weights")
    with pytest.raises(CovmonaiError, match="does not hold"):
        network.load_pretrained(tmp_path)


def test_vgg_with_dense_layers_computes_what_timms_does():
    published = _published("vgg16.tv_in1k", download=False).eval()
    features, neck, _ = _cut("vgg16.tv_in1k", published)
    image = torch.rand(1, 1, 32, 32)
    with torch.no_grad():
        torch.testing.assert_close(neck(features(image)), published(features[0](image)).flatten(1))


def test_weights_that_cannot_be_had_are_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(CovmonaiError, match="could not be downloaded"):
        classifier("resnet50", num_classes=2, width=1, size=32).load_pretrained(True)
