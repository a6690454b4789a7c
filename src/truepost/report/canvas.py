"""The look of every figure, and the way from Matplotlib to a page."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import matplotlib.style
import numpy as np
import PIL.Image
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.rcsetup import cycler

from truepost.markup import printable
from truepost.report.page import Image

# Okabe and Ito's palette, which colour-blind readers can tell apart.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
EXACT, SAMPLED = PALETTE[:2]
DATA = "#333333"

# In inches. Two panels fill a page's width, and one a phone's.
PANEL = (4.5, 3.1)
_DPI = 150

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


def image(name: str, figure: Figure) -> Image:
    """The figure as a small PNG. `name` is its alternative text, and names its file."""
    figure.set_dpi(_DPI)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    png = io.BytesIO()
    _with_palette(PIL.Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")).save(png, "png")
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
        figure = Figure(size, _DPI, constrained_layout=False)
        FigureCanvasAgg(figure)
        draw(ax := figure.add_subplot())
        # Measuring the labels is most of a figure's cost. The tight layout does it once, and others twice.
        for spine in ax.spines.values():
            spine.set_in_layout(False)
        figure.tight_layout(pad=0.7)
        return image(name, figure)
