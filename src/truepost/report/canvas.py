"""The look of every figure, and the way from Matplotlib to a page."""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import matplotlib.style
import numpy as np
import PIL.Image
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FixedFormatter, FixedLocator
from numpy.typing import ArrayLike

from truepost.markup import printable
from truepost.report.margins import DPI, Label, fit_into_figure
from truepost.report.page import Image

# Okabe and Ito's palette, which colour-blind readers can tell apart.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
EXACT, SAMPLED = PALETTE[:2]
DATA = "#333333"

# In inches. Two panels fill a page's width, and one a phone's.
PANEL = (4.5, 3.1)
WIDE = (7, 2.4)  # for a long series; any wider, and a phone would make its text too small

# For names in the scripts that Matplotlib's own font lacks.
_WIDE_FONTS = ("Noto Sans CJK JP", "Hiragino Sans", "Microsoft YaHei", "Malgun Gothic", "Arial Unicode MS")


@contextmanager
def style() -> Iterator[None]:
    """The report's look, whatever the user's own Matplotlib settings. Draw and call `image` inside it."""
    installed = {font.name for font in fontManager.ttflist}
    settings = {
        "font.family": ["DejaVu Sans", *(name for name in _WIDE_FONTS if name in installed)],
        "font.size": 9,
        "axes.titlesize": 9.5,
        "axes.titley": 1.0,  # or every drawing measures the ticks again, to place the title
        "axes.prop_cycle": cycler(color=PALETTE),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.formatter.limits": (-4, 6),
        "figure.constrained_layout.use": True,
        "figure.constrained_layout.w_pad": 0.1,
        "figure.constrained_layout.h_pad": 0.07,
        "legend.frameon": False,
        "legend.fontsize": 8.5,
        "lines.linewidth": 1.3,
        "text.hinting": "no_hinting",  # which is slow, and gains nothing at this resolution
    }
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def label(text: object, longest: int = 36) -> str:
    """Users' text for a plot: short enough to fit, and never read as a formula."""
    shown = printable(text)
    if len(shown) > longest:
        shown = f"{shown[: longest // 2]}…{shown[1 - longest // 2 :]}"
    return shown.replace("$", r"\$")


def set_ticks(axis: Axis, places: ArrayLike, texts: Sequence[str]) -> None:
    """As `axis.set_ticks`, which would make every tick's artists at once."""
    axis.set_major_locator(FixedLocator(np.asarray(places).tolist()))
    axis.set_major_formatter(FixedFormatter(texts))


def image(name: str, figure: Figure, labels: Sequence[Label] = ()) -> Image:
    """The figure as a small PNG. `name` is its alternative text, and names its file."""
    figure.set_dpi(DPI)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels, png = PIL.Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"), io.BytesIO()
    for each in labels:
        each.write(pixels)
    _with_palette(pixels).save(png, "png", compress_level=3)
    return Image(name, png.getvalue(), round(100 * figure.get_figwidth()))


def _with_palette(pixels: PIL.Image.Image) -> PIL.Image.Image:
    """For a small file. The background gets the last colour, or it would be averaged with the palest ones."""
    background = pixels.convert("L").point([0] * 255 + [255], "1")
    pixels.paste("black", mask=background)
    indexed = pixels.quantize(255, PIL.Image.Quantize.FASTOCTREE)
    indexed.putpalette(bytes(indexed.getpalette() or ())[: 3 * 255].ljust(3 * 256, b"\xff"))
    indexed.paste(255, mask=background)
    return indexed


def panel(name: str, draw: Callable[[Axes], object], size: tuple[float, float] = PANEL) -> Image:
    """What `draw` puts on fresh axes, in the report's style."""
    with style():
        figure = Figure(size, DPI, constrained_layout=False)
        draw(ax := figure.add_axes((0.15, 0.15, 0.8, 0.75)))
        return image(name, figure, fit_into_figure(ax))
