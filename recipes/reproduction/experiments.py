"""Each paper's model at our defaults and by its own recipe, its baselines, and the remedies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple


class Protocol(NamedTuple):
    """A data set of `data.manifest`, and how it is split and labelled."""

    data: str
    settings: Mapping[str, Any]


@dataclass(frozen=True)
class Experiment:
    """One bundle, trained with each of the ``values`` of the setting ``varied``.

    Attributes:
        claimed: the paper's ``figure``, by value.
        theirs: the paper's protocol, which splits by image; None for a remedy.
        recipe: "default" or "paper".
        small: what the small preset changes.
        small_count: how many of the values the small preset runs; None is all.
    """

    name: str
    title: str
    bundle: str
    varied: str
    values: Sequence[Any]
    ours: Protocol
    theirs: Protocol | None = None
    small: Mapping[str, Any] = field(default_factory=dict)
    small_count: int | None = None
    figure: str = "accuracy"
    claimed: Mapping[Any, str] = field(default_factory=dict)
    recipe: str = "default"


def _at_random(data: str, **settings: Any) -> Protocol:
    return Protocol(data, {"leaky": True, **settings})


# Only Cohen has COVID-19 beside other X-rays, so against all others is the one two-class task with a fair test.
AGAINST_ALL = dict.fromkeys(("normal", "viral", "bacterial", "pneumonia"), "other")
AGAINST_NORMAL = {"viral": None, "bacterial": None}
THREE_CLASSES = {"viral": "pneumonia", "bacterial": "pneumonia"}
XRAY = Protocol("xray", {"class_map": AGAINST_ALL})
CT_VOLUMES = Protocol("ct-lesions", {"fractions": [0.6, 0, 0.4]})
CT_CLASSES = Protocol("ct-classes", {})
SHORT_SEGMENTER = {"width": 8, "size": 128, "patch": 64, "min_steps": 400, "learning_rate": 0.003}
SHORT_BASELINE = {"size": 80, "batch_size": 16, "min_steps": 100, "steps": 10, "val_interval": 10}


def _remedy(name: str, title: str, varied: str, values: Sequence[Any], data: str, **labels: Any) -> Experiment:
    protocol = Protocol(data, {"folds": 3, **labels})
    return Experiment(name, title, "coirv2_classification", varied, values, protocol, recipe="paper")


def _paper(
    name: str,
    title: str,
    bundle: str,
    claimed: Mapping[str, str],
    protocols: tuple[Protocol, Protocol],
    small: Mapping[str, Any] | None = None,
    small_count: int | None = None,
) -> list[Experiment]:
    """The model at our defaults; beside its baselines at our defaults; and all of them by the paper's recipe."""
    figure, networks = "dice" if "segmentation" in bundle else "accuracy", list(claimed)
    alone = Experiment(name, title, bundle, "network", networks[:1], *protocols, figure=figure, claimed=claimed)
    baselines = replace(alone, name=f"{name}-baselines", values=networks, small=small or {}, small_count=small_count)
    paper = replace(alone, name=f"{name}-paper", values=networks, recipe="paper", small_count=0)
    return [alone, *([baselines] if networks[1:] else []), paper]


def _industry4(count: int, claims: str, ours: Mapping, theirs: Mapping | None, small_count: int) -> list[Experiment]:
    claimed = dict(zip(("industry4", "vgg16", "inceptionv3", "alexnet"), claims.split(), strict=True))
    protocols = Protocol("xray", {"class_map": ours}), _at_random("xray-mix", class_map=theirs, fractions=[0.8, 0, 0.2])
    title, bundle = f"Industry 4.0, {count} classes", "industry4_xray_classification"
    return _paper(f"industry4-{count}", title, bundle, claimed, protocols, SHORT_BASELINE, small_count)


def _coirv2(name: str, title: str, claimed: Mapping[str, str], *protocols: Protocol, **more: Any) -> Experiment:
    varied = "network" if "coirv2" in claimed else "optimizer"
    values = list(claimed)
    return Experiment(name, title, "coirv2_classification", varied, values, *protocols, claimed=claimed, **more)


_LESIONS = CT_VOLUMES, _at_random("ct-slices")
_CT = CT_CLASSES, _at_random("ct-classes")
_COIRV2_XRAY = XRAY, _at_random("xray-mix", class_map=AGAINST_NORMAL)
_ON_INCEPTION = [Protocol(data, {**settings, "network": "inceptionv3"}) for data, settings in _CT]
_IN_FOLDS = [Protocol(data, {**settings, "folds": 5}) for data, settings in _CT]
_OPTIMIZERS = dict.fromkeys(("adam", "nadam", "rmsprop"), "")

EXPERIMENTS = [
    *_paper(
        *("crvnet-lesions", "CRV-NET, lesions", "crvnet_ct_segmentation"),
        {"crvnet": "0.61 to 0.64", "unet": "", "unetplusplus": ""},
        *(_LESIONS, SHORT_SEGMENTER | {"width": 16}),
    ),
    *_paper("crvnet-classes", "CRV-NET, CT classes", "crvnet_ct_classification", {"crvnet": ""}, _CT),
    *_industry4(2, "0.977 0.972 0.964 0.678", AGAINST_ALL, AGAINST_NORMAL, small_count=3),
    *_industry4(3, "0.899 0.899 0.842 0.899", THREE_CLASSES, THREE_CLASSES, small_count=0),
    *_industry4(4, "0.848 0.829 0.844 0.837", {"pneumonia": None}, None, small_count=0),
    *_paper(
        *("fractalcovnet-lesions", "FractalCovNet, lesions", "fractalcovnet_ct_segmentation"),
        {"fractalcovnet": "0.745"} | dict.fromkeys(("unet", "segnet", "resunet", "denseunet", "fcn"), ""),
        *(_LESIONS, SHORT_SEGMENTER),
    ),
    *_paper(
        *("fractalcovnet-xray", "FractalCovNet, X-ray", "fractalcovnet_xray_classification"),
        {"fractalcovnet": "0.998"}
        | dict.fromkeys(("resnet50", "vgg16", "inceptionresnetv2", "densenet201", "xception"), ""),
        *((XRAY, _at_random("xray-mix", class_map=AGAINST_ALL)), SHORT_BASELINE, 5),
    ),
    _coirv2("coirv2-ct", "CO-IRv2, CT", {"coirv2": "0.950 to 0.962", "inceptionv3": ""}, *_CT),
    _coirv2("coirv2-xray", "CO-IRv2, X-ray", {"coirv2": "0.994"}, *_COIRV2_XRAY),
    _coirv2(
        "coirv2-ct-paper", "CO-IRv2, CT", {"adam": "0.950", "nadam": "0.962", "rmsprop": "0.962"}, *_CT, recipe="paper"
    ),
    _coirv2("coirv2-ct-inception-paper", "InceptionV3, CT", _OPTIMIZERS, *_ON_INCEPTION, recipe="paper"),
    _coirv2("coirv2-ct-folds", "CO-IRv2, CT, five folds", {"coirv2": "0.946"}, *_IN_FOLDS),
    _coirv2("coirv2-ct-folds-paper", "CO-IRv2, CT, five folds", {"nadam": "0.946"}, *_IN_FOLDS, recipe="paper"),
    _coirv2("coirv2-xray-paper", "CO-IRv2, X-ray", _OPTIMIZERS | {"adam": "0.994"}, *_COIRV2_XRAY, recipe="paper"),
    _remedy("balance", "Balance", "balance", [None, "source", "class"], "xray", class_map=AGAINST_ALL),
    # The control: what these features can tell where there is no source to learn.
    _remedy("balance-one-source", "Balance", "balance", [None, "class"], "xray-cohen", class_map=AGAINST_ALL),
    _remedy("balance-skewed", "Balance", "balance", [None, "source", "class"], "xray-skewed", class_map=THREE_CLASSES),
    _remedy("lung-masking", "Lung masking", "mask_lungs", [False, True], "ct-classes"),
]
