"""Eight lessons on conjugacy against sampling, and the pages and notebooks that are made from them."""

from truepost.lessons.render import render_lessons
from truepost.lessons.sources import LESSONS

__all__ = ["LESSONS", "render_lessons"]
