from truepost.kernels.decorrelate import decorrelate as independent_readings

__all__ = ["independent_readings"]
