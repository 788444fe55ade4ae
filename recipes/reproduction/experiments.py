"""Each paper's main comparison, and the remedies. The full preset uses the bundles' own settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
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
        small: what the small preset changes.
        small_count: how many of the values the small preset runs; None is all.
        starts_from: the experiment whose first model gives the starting weights.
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
    starts_from: str | None = None


def _at_random(data: str, **settings: Any) -> Protocol:
    return Protocol(data, {"leaky": True, **settings})


# Only Cohen has COVID-19 beside other X-rays, so against all others is the one two-class task with a fair test.
AGAINST_ALL = dict.fromkeys(("normal", "viral", "bacterial", "pneumonia"), "other")
AGAINST_NORMAL = {"viral": None, "bacterial": None}
THREE_CLASSES = {"viral": "pneumonia", "bacterial": "pneumonia"}
XRAY = Protocol("xray", {"class_map": AGAINST_ALL})
CT_VOLUMES = Protocol("ct-lesions", {"folds": 3})
SEGMENTER = {"width": 8, "size": 96, "epochs": 15, "learning_rate": 0.001, "val_interval": 3}
IMAGENET = {"size": 96, "epochs": 1}

EXPERIMENTS = [
    Experiment(
        name="balance",
        title="Balance",
        bundle="coirv2_classification",
        varied="balance",
        values=[None, "source", "class"],
        ours=Protocol("xray", {"class_map": AGAINST_ALL, "folds": 3}),
    ),
    Experiment(
        name="balance-one-source",  # the control: what these features can tell where there is no source to learn
        title="Balance",
        bundle="coirv2_classification",
        varied="balance",
        values=[None, "class"],
        ours=Protocol("xray-cohen", {"class_map": AGAINST_ALL, "folds": 3}),
    ),
    Experiment(
        name="balance-skewed",
        title="Balance",
        bundle="coirv2_classification",
        varied="balance",
        values=[None, "source", "class"],
        ours=Protocol("xray-skewed", {"class_map": THREE_CLASSES, "folds": 3}),
    ),
    Experiment(
        name="lung-masking",
        title="Lung masking",
        bundle="coirv2_classification",
        varied="mask_lungs",
        values=[False, True],
        ours=Protocol("ct-classes", {"folds": 3}),
    ),
    Experiment(
        name="crvnet-lesions",
        title="CRV-NET, lesions",
        bundle="crvnet_ct_segmentation",
        varied="network",
        values=["crvnet", "unet", "unetplusplus"],
        figure="dice",
        claimed={"crvnet": "0.61 to 0.64"},
        theirs=_at_random("ct-slices"),
        ours=CT_VOLUMES,
        small=SEGMENTER,
    ),
    Experiment(
        name="crvnet-classes",
        title="CRV-NET, CT classes",
        bundle="crvnet_ct_classification",
        varied="network",
        values=["crvnet"],
        claimed={"crvnet": "0.897"},
        theirs=_at_random("ct-classes"),
        ours=Protocol("ct-classes", {}),
        small={"width": 8, "size": 120},
    ),
    *(
        Experiment(
            name=f"industry4-{count}",
            title=f"Industry 4.0, {count} classes",
            bundle="industry4_xray_classification",
            varied="network",
            values=["industry4", "vgg16", "inceptionv3", "alexnet"] if count > 2 else ["industry4"],
            claimed={"industry4": claimed},
            theirs=_at_random("xray-mix", class_map=theirs),
            ours=Protocol("xray", {"class_map": ours}),
            small={"width": 8, "size": 64, "learning_rate": 0.0001} if count > 2 else {},
            small_count=1,
        )
        for count, claimed, theirs, ours in (
            (2, "0.977", AGAINST_NORMAL, AGAINST_ALL),
            (3, "0.899", THREE_CLASSES, THREE_CLASSES),
            (4, "0.848", None, {"pneumonia": None}),
        )
    ),
    Experiment(
        name="industry4-baselines",
        title="Industry 4.0, 2 classes, baselines",
        bundle="industry4_xray_classification",
        varied="network",
        values=["vgg16", "inceptionv3", "alexnet"],
        theirs=_at_random("xray-mix", class_map=AGAINST_NORMAL, learning_rate=0.0001),
        ours=Protocol("xray", {"class_map": AGAINST_ALL, "learning_rate": 0.0001}),
        small=IMAGENET,
        small_count=2,
    ),
    Experiment(
        name="fractalcovnet-lesions",
        title="FractalCovNet, lesions",
        bundle="fractalcovnet_ct_segmentation",
        varied="network",
        values=["fractalcovnet", "unet", "segnet", "resunet", "denseunet", "fcn"],
        figure="dice",
        claimed={"fractalcovnet": "0.745"},
        theirs=_at_random("ct-slices"),
        ours=CT_VOLUMES,
        small=SEGMENTER | {"loss": "dice_cross_entropy"},  # in so few steps, cross-entropy alone marks nothing
        small_count=5,
    ),
    Experiment(
        name="fractalcovnet-xray",
        title="FractalCovNet, X-ray",
        bundle="fractalcovnet_xray_classification",
        varied="network",
        values=["fractalcovnet"],
        claimed={"fractalcovnet": "0.998"},
        theirs=_at_random("xray-mix", class_map=AGAINST_ALL),
        ours=XRAY,
        small={"width": 8, "size": 96, "epochs": 5, "learning_rate": 0.0003},
        starts_from="fractalcovnet-lesions",
    ),
    Experiment(
        name="fractalcovnet-xray-baselines",
        title="FractalCovNet, X-ray baselines",
        bundle="fractalcovnet_xray_classification",
        varied="network",
        values=["vgg16", "resnet50", "inceptionresnetv2", "densenet201", "xception"],
        theirs=_at_random("xray-mix", class_map=AGAINST_ALL),
        ours=XRAY,
        small=IMAGENET,
        small_count=4,
    ),
    Experiment(
        name="coirv2-ct",
        title="CO-IRv2, CT",
        bundle="coirv2_classification",
        varied="optimizer",
        values=["adam", "nadam", "rmsprop"],
        claimed={"adam": "0.950", "nadam": "0.962", "rmsprop": "0.962"},
        theirs=_at_random("ct-classes"),
        ours=Protocol("ct-classes", {}),
    ),
    Experiment(
        name="coirv2-xray",
        title="CO-IRv2, X-ray",
        bundle="coirv2_classification",
        varied="network",
        values=["coirv2", "inceptionv3"],
        claimed={"coirv2": "0.994"},
        theirs=_at_random("xray-mix", class_map=AGAINST_NORMAL),
        ours=XRAY,
    ),
]
