"""Fits one pair of axes into its figure, and writes the text around them.

Ticks, text and layout are most of what Matplotlib spends on a small figure: it makes five artists a tick,
measures each label several times and draws it glyph by glyph. Here its locators and formatters choose the
ticks, and Pillow writes the labels. Lengths are in pixels, from the lower left.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import PIL.Image
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.markers import TICKDOWN, TICKLEFT
from matplotlib.transforms import Affine2D
from PIL import ImageDraw, ImageFont

DPI = 150
_POINT = DPI / 72
# The margin around all, a line of text, and from an axis to its ticks' labels.
_EDGE, _LINE, _GAP = 14, 25, 13


@dataclass(frozen=True)
class Label:
    """`align` says which point of the text lies at (x, y): from (0, 0), its lower left, to (1, 1)."""

    text: str
    x: float = 0
    y: float = 0
    align: tuple[float, float] = (0.5, 0.5)
    points: float = 9
    upright: bool = False

    @cached_property
    def mask(self) -> PIL.Image.Image:
        text = self.text.replace(r"\$", "$")
        font = _font(text, self.points)
        mask = PIL.Image.new("L", (round(font.getlength(text)) + 2, sum(font.getmetrics())))
        ImageDraw.Draw(mask).text((1, 0), text, 255, font)
        return mask.rotate(90, expand=True) if self.upright else mask

    def write(self, pixels: PIL.Image.Image) -> None:
        """Moved inside the image, if it would stick out."""
        (width, height), (across, up) = self.mask.size, self.align
        left = max(min(self.x - across * width, pixels.width - width - 2), 2)
        top = max(min(pixels.height - self.y - (1 - up) * height, pixels.height - height - 2), 2)
        pixels.paste("black", (round(left), round(top)), self.mask)


def fit_into_figure(ax: Axes) -> list[Label]:
    """Places the axes, and gives the labels that are to be written on the drawn figure."""
    width, height = ax.figure.bbox.size
    lines = max((text.count("\n") + 1 for _, text in _ticks(ax.xaxis)), default=0)
    x_title, y_title = _title(ax.xaxis), _title(ax.yaxis)
    # Axes with no text below them have a colour scale there.
    bottom, top = _EDGE + _GAP + _LINE * max(lines + bool(x_title), 1.5), height - _EDGE - 1.3 * _LINE
    y_ticks, points = _ticks(ax.yaxis), _label_points(ax.yaxis)
    widest = max((_font(text, points).getlength(text) for _, text in y_ticks), default=0)
    if y_title:  # so that panels line up, one above another
        widest = max(widest, _font("", points).getlength("−000"))
    left = _EDGE + 1.2 * _LINE * bool(y_title) + widest + _GAP
    ax.set_position((left / width, bottom / height, 1 - (left + _EDGE) / width, (top - bottom) / height))
    ax.apply_aspect()

    box, x_ticks = ax.bbox, _ticks(ax.xaxis)
    _mark(ax, ax.xaxis, [place for place, _ in x_ticks])
    _mark(ax, ax.yaxis, [place for place, _ in y_ticks])
    labels = [
        Label(x_title, box.intervalx.mean(), _EDGE, (0.5, 0)),
        Label(y_title, _EDGE, box.intervaly.mean(), (0, 0.5), upright=True),
    ]
    for place, text in y_ticks:
        y = ax.get_yaxis_transform().transform((0, place))[1]
        labels.append(Label(text, box.x0 - _GAP, y, (1, 0.5), points))
    for place, text in x_ticks:
        x = ax.get_xaxis_transform().transform((place, 0))[0]
        for row, line in enumerate(text.split("\n")):
            labels.append(Label(line, x, box.y0 - _GAP - row * _LINE, (0.5, 1)))
    if (legend := ax.get_legend()) is not None:
        labels += _legend(ax, legend)
    return [label for label in labels if label.text]


def _ticks(axis: Axis) -> list[tuple[float, str]]:
    """The major ticks that are in view, with their labels."""
    places, scale = axis.get_majorticklocs(), axis.get_transform()
    texts = axis.get_major_formatter().format_ticks(list(places))
    ends = scale.transform(axis.get_view_interval())
    in_view = np.abs(scale.transform(places) - ends.mean()) <= 0.500001 * np.ptp(ends)
    return [(place, text) for place, text, seen in zip(places, texts, in_view, strict=True) if seen]


def _title(axis: Axis) -> str:
    """The axis's label, with any factor or offset that its ticks leave out."""
    axis.get_major_formatter().set_locs(list(axis.get_majorticklocs()))
    offset = axis.get_major_formatter().get_offset()
    return axis.get_label_text() + (offset and f" ({'× ' * (offset[0] not in '+−')}{offset})")


def _label_points(axis: Axis) -> float:
    return FontProperties(size=axis.get_tick_params().get("labelsize")).get_size_in_points()


def _mark(ax: Axes, axis: Axis, places: list[float]) -> None:
    """Takes the axis's place. Minor ticks on a linear axis part the series that its labels name."""
    axis.set_visible(False)
    low, high = sorted(axis.get_view_interval())
    minor = [place for place in axis.get_minorticklocs() if low <= place <= high]
    places = (minor or places) if axis.get_scale() == "linear" else places + minor
    zeros = [0] * len(places)
    if axis is ax.xaxis:
        marks = Line2D(places, zeros, transform=ax.get_xaxis_transform())
    else:
        marks = Line2D(zeros, places, transform=ax.get_yaxis_transform())
    marks.set(marker=TICKDOWN if axis is ax.xaxis else TICKLEFT)
    marks.set(linestyle="", color="black", markersize=3.5, markeredgewidth=0.8, clip_on=False)
    ax.add_artist(marks)


def _legend(ax: Axes, legend: Legend) -> list[Label]:
    """In one line above the axes, from the right."""
    legend.set_visible(False)
    points, labels = legend.prop.get_size_in_points(), []
    x, y = ax.bbox.x1, ax.bbox.y1 + 0.7 * _LINE
    for handle, text in zip(legend.legend_handles[::-1], legend.texts[::-1], strict=True):
        assert handle is not None
        labels.append(Label(text.get_text(), x, y, (1, 0.5), points))
        x -= labels[-1].mask.width + (legend.handlelength + legend.handletextpad) * points * _POINT
        handle.set_transform(Affine2D().scale(_POINT).translate(x, y - 0.35 * points * _POINT))
        ax.figure.add_artist(handle)
        x -= legend.columnspacing * points * _POINT
    return labels


def _font(text: str, points: float) -> ImageFont.FreeTypeFont:
    """The first of the style's fonts among those that lack the fewest of the characters."""
    fonts = (_loaded(family, points) for family in rcParams["font.family"])
    return min(fonts, key=lambda font: sum(ord(character) not in font[1] for character in text))[0]


@cache
def _loaded(family: str, points: float) -> tuple[ImageFont.FreeTypeFont, set[int]]:
    path = str(findfont(FontProperties(family=[family])))
    return ImageFont.truetype(path, points * _POINT), set(get_font(path).get_charmap())
