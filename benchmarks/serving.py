"""What a warm MONAI Label or MONAI Deploy request costs, beside the Python call on the same scan."""

import logging
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import nibabel

import covmonai
from benchmarks.costs import cost_of, cost_row, peak_mb
from benchmarks.inputs import Input, study
from covmonai.io import one_case, read_scan
from covmonai.io.dicom.origin import Origin

logger = logging.getLogger(__name__)


def rows(quick: bool) -> Iterator[dict]:
    """Seconds a request with the default bundle. A ratio of 0.67 is 1.5 times the Python call, which writes nothing."""
    predictor = covmonai.Predictor.load()
    for name, slices, repeats in [("P002", 133, 3)] + ([] if quick else [("large", 1330, 1)]):
        with tempfile.TemporaryDirectory() as scratch:
            yield from _requests(predictor, study(Path(scratch), name, slices), Path(scratch), repeats)


def _requests(predictor: covmonai.Predictor, data: Input, scratch: Path, repeats: int) -> Iterator[dict]:
    series, nifti = scratch / "series", scratch / "studies" / "scan.nii.gz"
    Origin(one_case(data.path)).write_repaired_copy(series)  # with valid UIDs, as a scanner sends it
    slices = _convert(series, nifti)
    predictor(series)
    if find_spec("monailabel"):
        with _label_request(nifti) as (request, server):
            request()
            ours = cost_of(request, repeats)._replace(peak_mb=peak_mb(server))
        python = cost_of(lambda: predictor(nifti), repeats)
        yield cost_row(f"warm Label request, {slices} slices", ours, python, data.name)
    else:
        logger.warning("MONAI Label is not installed, so it is not measured.")
    if find_spec("holoscan"):
        from covmonai.apps.deploy.application import deploy

        outputs = (scratch / f"out{number}" for number in count())
        ours = cost_of(lambda: deploy(series, next(outputs), predictor), repeats)
        python = cost_of(lambda: predictor(series), repeats)
        yield cost_row(f"warm Deploy request, {slices} slices", ours, python, data.name)
    else:
        logger.warning("MONAI Deploy is not installed, so it is not measured.")


def _convert(series: Path, nifti: Path) -> int:
    scan = read_scan(series)
    nifti.parent.mkdir()
    nibabel.save(nibabel.Nifti1Image(scan.array, scan.affine), nifti)
    return scan.array.shape[2]


@contextmanager
def _label_request(nifti: Path) -> Iterator[tuple[Callable[[], object], int]]:
    """Start the server, and yield the request that 3D Slicer makes and the server's process id."""
    import requests

    session, form = requests.Session(), {"params": '{"result_extension": ".nrrd"}'}
    session.trust_env = False
    command = [sys.executable, "-u", "-m", "covmonai", "label", str(nifti.parent), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            url = next(found[1] for line in server.stdout or () if (found := re.search(r"is at (\S+)", line)))
            address = f"{url}/infer/lung_ct_quantification?image=scan"
            yield lambda: session.post(address, form).raise_for_status(), server.pid
        finally:
            server.terminate()
            server.communicate()
