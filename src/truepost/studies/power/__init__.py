"""How often the check is wrong, measured by simulation beside two checks that people make by hand."""

from truepost.studies.power.study import PowerRow, PowerStudy, Rate, power

__all__ = ["PowerRow", "PowerStudy", "Rate", "power"]
