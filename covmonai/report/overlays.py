"""Pictures of a scan with its masks or saliency, as WebP, seen as a radiologist sees them."""

import io
import math
from typing import NamedTuple

import numpy as np
from nibabel.affines import voxel_sizes
from nibabel.orientations import apply_orientation, axcodes2ornt, io_orientation, ornt_transform
from PIL import Image, ImageDraw, ImageFont

from covmonai.measures.extent import bounding_box
from covmonai.measures.involvement import CONSOLIDATION, GROUND_GLASS

SIZE = 400  # pixels a side
LEVELS = 5
MARGIN = 1.2  # the field of view over the lungs' largest extent
WINDOW_HU = (-1150, 350)
LUNG_COLOUR = (64, 190, 230)
LESION_COLOURS = {GROUND_GLASS: (255, 205, 50), CONSOLIDATION: (255, 80, 70)}
TINT = 0.22
HEAT_COLOURS = np.array([(40, 10, 110), (190, 55, 85), (250, 140, 10), (252, 240, 120)])

Span = tuple[float, float]


class _Frame(NamedTuple):
    """The part of a plane that is shown, and the side in pixels of the square that shows it."""

    rows: Span
    columns: Span
    size: int = SIZE

    def fit(self, plane: np.ndarray) -> np.ndarray:
        """Scale a plane of 0..1 to a square of bytes; what lies beyond the plane is black."""
        (top, bottom), (left, right) = self.rows, self.columns
        x, y = math.floor(left), math.floor(top)
        padded = Image.fromarray(_to_bytes(plane)).crop((x, y, math.ceil(right), math.ceil(bottom)))
        exact = (left - x, top - y, right - x, bottom - y)
        return np.asarray(padded.resize((self.size, self.size), Image.Resampling.BILINEAR, exact))


def draw_volume(hu: np.ndarray, lungs: np.ndarray | None, lesions: np.ndarray, affine: np.ndarray) -> dict[str, bytes]:
    """Draw the ``axial`` and ``coronal`` planes that hold the most lesion (without any, the most lung).

    ``levels`` is a strip of five smaller axial slices, evenly spread from the top of the lungs to the bottom.
    However the scan is stored, the patient's right is on the left, the front or the head is at the top, and a
    millimetre is equally long in both directions. A single slice has only its own plane.
    """
    turn = ornt_transform(io_orientation(affine), axcodes2ornt("IPL"))
    spacing = voxel_sizes(affine)[np.argsort(turn[:, 0])]
    hu, lesions = apply_orientation(hu, turn), apply_orientation(lesions, turn)
    lungs = np.zeros_like(lesions) if lungs is None else apply_orientation(lungs, turn)

    box = bounding_box(lungs)
    if not lungs[box].size:
        box = tuple(slice(0, size) for size in hu.shape)
    centres = [(part.start + part.stop) / 2 for part in box]
    extents = np.array([part.stop - part.start for part in box]) * spacing
    shown = (lesions[box] if np.count_nonzero(lesions[box]) else lungs[box]) > 0

    def draw(across: int, index: int, size: int = SIZE) -> Image.Image:
        down = 1 - across
        field_mm = min(MARGIN * extents[[down, 2]].max(), (hu.shape * spacing)[[down, 2]].max())
        frame = _Frame(
            _around(centres[down], field_mm / spacing[down]), _around(centres[2], field_mm / spacing[2]), size
        )
        grey, lung, lesion = (np.moveaxis(volume, across, 0)[index] for volume in (hu, lungs, lesions))
        return _mark_sides(_paint(window(grey), lung, lesion, frame))

    views = {}
    for across, name in enumerate(("axial", "coronal")):
        if hu.shape[1 - across] > 1:
            areas = shown.sum(axis=(1 - across, 2), dtype=np.int32)
            views[name] = draw(across, box[across].start + int(areas.argmax()) if areas.any() else int(centres[across]))
    if box[0].stop - box[0].start >= LEVELS:
        levels = np.linspace(box[0].start, box[0].stop, 2 * LEVELS + 1)[1::2]
        strip = np.hstack([np.asarray(draw(0, int(level), SIZE // 2)) for level in levels])
        views["levels"] = Image.fromarray(strip)
    return {name: _encode(view) for name, view in views.items()}


def draw_picture(grey: np.ndarray, lungs: np.ndarray | None, lesions: np.ndarray) -> bytes:
    """Draw masks over a picture (0..1) as it is displayed. Its sides are unknown, so they are not marked."""
    return _encode(_paint(grey, np.zeros_like(lesions) if lungs is None else lungs, lesions, _whole(grey)))


def draw_saliency(grey: np.ndarray, saliency: np.ndarray) -> bytes:
    """Draw a heat map (0..1, of any size) stretched over a picture (0..1)."""
    frame = _whole(grey)
    stretched = Image.fromarray(_to_bytes(saliency)).resize(grey.shape[::-1], Image.Resampling.BICUBIC)
    heat = frame.fit(np.asarray(stretched) / np.float32(255))
    stops, colours = np.linspace(0, 255, len(HEAT_COLOURS)), Image.fromarray(heat)
    colours.putpalette(np.array([np.interp(range(256), stops, part) for part in HEAT_COLOURS.T], np.uint8).T.tobytes())
    opacity, picture = Image.fromarray(heat).point(lambda level: 0.55 * level), Image.fromarray(frame.fit(grey))
    return _encode(Image.composite(colours.convert("RGB"), picture.convert("RGB"), opacity))


def window(hu: np.ndarray) -> np.ndarray:
    """Map Hounsfield units to grey, 0..1, in a lung window."""
    low, high = WINDOW_HU
    return np.clip((hu.astype(np.float32) - low) / (high - low), 0, 1)


def _paint(grey: np.ndarray, lungs: np.ndarray, lesions: np.ndarray, frame: _Frame) -> Image.Image:
    canvas = np.repeat(frame.fit(grey)[..., None], 3, axis=-1)
    canvas[_outline(frame.fit(lungs > 0) > 127)] = LUNG_COLOUR
    for label, colour in LESION_COLOURS.items():
        region = frame.fit(lesions == label) > 127
        canvas[region] = (1 - TINT) * canvas[region] + TINT * np.array(colour)
        canvas[_outline(region)] = colour
    return Image.fromarray(canvas)


def _outline(region: np.ndarray) -> np.ndarray:
    edge = region.copy()
    edge[1:-1, 1:-1] &= ~(region[:-2, 1:-1] & region[2:, 1:-1] & region[1:-1, :-2] & region[1:-1, 2:])
    return edge


def _mark_sides(picture: Image.Image) -> Image.Image:
    height = 10 + picture.width // 40
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(height)
    for letter, x in (("R", height), ("L", picture.width - height)):
        draw.text((x, height), letter, "white", font, anchor="mm", stroke_width=2, stroke_fill="black")
    return picture


def _around(centre: float, length: float) -> Span:
    return centre - length / 2, centre + length / 2


def _whole(plane: np.ndarray) -> _Frame:
    height, width = plane.shape
    return _Frame(_around(height / 2, max(height, width)), _around(width / 2, max(height, width)))


def _to_bytes(fractions: np.ndarray) -> np.ndarray:
    if fractions.dtype == bool:
        return fractions * np.uint8(255)
    return (np.nan_to_num(fractions).clip(0, 1) * 255).astype(np.uint8)


def _encode(picture: Image.Image) -> bytes:
    content = io.BytesIO()
    picture.save(content, "WEBP", quality=60, method=2)
    return content.getvalue()
