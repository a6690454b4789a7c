"""Five lessons on conjugacy against sampling, and the pages that are made from them."""

from truepost.lessons.render import LESSONS, render_lessons

__all__ = ["LESSONS", "render_lessons"]
