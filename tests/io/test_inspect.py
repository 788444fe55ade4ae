import json
import subprocess
import sys

from covmonai.cli.main import main
from tests.io import builders as b


def test_inspect_says_what_would_be_used_and_why(tmp_path, capsys):
    b.write_series(tmp_path / "soft", SeriesDescription="Soft\x07")
    b.write_series(tmp_path / "sharp", SeriesInstanceUID="1.5", SeriesNumber=5, ConvolutionKernel="B70f")
    (tmp_path / "notes.txt").touch()
    assert main(["inspect", str(tmp_path)]) == 0
    text = capsys.readouterr().out
    assert f"used     {tmp_path / 'soft'}" in text
    assert 'DICOM CT, series 2, "Soft?", 12 x 10 x 8, 2.5 mm thick' in text
    assert "a sharper, noisier kernel" in text
    assert text.endswith("notes.txt (not a scan)\n1 used, 1 skipped, 0 failing, 1 ignored\n")

    (tmp_path / "sharp" / "003.dcm").unlink()
    assert main(["inspect", str(tmp_path), "--series", "5", "--json"]) == 1
    sharp, soft = json.loads(capsys.readouterr().out)["cases"]
    assert (sharp["status"], soft["status"]) == ("fails", "skipped")
    assert "gap of 5 mm" in sharp["message"]


def test_inspect_loads_no_heavy_library_and_no_codec(tmp_path):
    b.write_series(tmp_path, syntax=b.uid.JPEGLosslessSV1)
    b.write_nrrd(tmp_path / "a.nrrd", b.chest())
    script = "import sys; from covmonai.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script, "inspect", tmp_path], text=True)
    assert "2 used" in output
    assert not {"torch", "monai", "itk", "highdicom", "nibabel", "imagecodecs._jpeg8"} & set(output.split())
