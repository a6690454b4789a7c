"""Five lessons on conjugacy against sampling, and the pages that are made from them."""

from truepost.lessons.render import render_lessons
from truepost.lessons.sources import LESSONS

__all__ = ["LESSONS", "render_lessons"]
