import json
import shutil

import pytest

from covmonai.data.phantoms import make_phantom, write_ct_phantoms, write_xray_phantoms
from covmonai.data.samples import find_samples
from tests.apps.servers import LabelServer, Orthanc, addresses_of
from tests.io.builders import write_nifti, write_series

SHAPE = (48, 48, 10)


@pytest.fixture(scope="session")
def segmenter(tmp_path_factory):
    """A small U-Net that has learned enough to draw lesions, and does so without the lung bundle."""
    from covmonai import train

    folder = tmp_path_factory.mktemp("bundles")
    data = write_ct_phantoms(folder / "phantoms", 4, shape=SHAPE)
    small = {"network": "unet", "width": 4, "size": 32, "clean_radius": 0, "precision": "float32", "batch_size": 4}
    small |= {"lesion_density_prob": 0}  # which so short a run cannot learn from
    train("crvnet_ct_segmentation", data, folder / "seg", epochs=15, learning_rate=0.02, fractions=[1, 0, 0], **small)
    config = folder / "seg" / "configs" / "inference.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"lung_bundle": None, "precision": "float32"}))
    return folder / "seg"


@pytest.fixture(scope="session")
def radiographs(tmp_path_factory):
    return write_xray_phantoms(tmp_path_factory.mktemp("radiographs"), 8, size=64)


@pytest.fixture(scope="session")
def classifier(tmp_path_factory, radiographs):
    from covmonai import train

    run = tmp_path_factory.mktemp("bundles") / "xray_classification"
    small = {"width": 2, "size": 48, "pretrained": False, "precision": "float32", "batch_size": 4}
    train("industry4_xray_classification", radiographs, run, epochs=1, fractions=[1, 0, 0], **small)
    return run


@pytest.fixture(scope="session")
def phantom():
    return make_phantom(7, SHAPE, involvement=0.4)


@pytest.fixture(scope="session")
def series(tmp_path_factory, phantom):
    """The phantom as a folder of DICOM files, of the study 1.2.3."""
    folder = tmp_path_factory.mktemp("series")
    write_series(folder, phantom.hu, phantom.affine, dtype="int16", intercept=0)
    return folder


@pytest.fixture(scope="session")
def label(tmp_path_factory, segmenter, classifier, phantom, radiographs):
    """`covmonai label` over three phantoms, a broken file and the radiographs, with both bundles."""
    studies = tmp_path_factory.mktemp("studies")
    for name, one in (
        ("ill", phantom),
        ("mild", make_phantom(8, SHAPE, involvement=0.1)),
        ("well", make_phantom(9, SHAPE, involvement=0)),
    ):
        write_nifti(studies / f"{name}.nii.gz", one.hu, one.affine)
    (studies / "broken.nii.gz").write_bytes((studies / "ill.nii.gz").read_bytes()[:500])
    for sample in find_samples(radiographs):
        shutil.copy(sample.image, studies)
    server = LabelServer(tmp_path_factory.mktemp("log") / "label.log", studies, "--bundle", segmenter, classifier)
    server.studies = studies
    yield server
    server.stop()
    assert "Traceback" not in server.log.read_text()


@pytest.fixture(scope="session")
def running_orthanc(tmp_path_factory):
    server = Orthanc(tmp_path_factory.mktemp("orthanc"))
    try:
        server.start()
        assert addresses_of(server.process) == {"127.0.0.1"}
        yield server
    finally:
        server.stop()


@pytest.fixture
def orthanc(running_orthanc):
    running_orthanc.clear()
    return running_orthanc
