from truepost.exact.hyperparameters.regression import RegressionConditional as SpectralFamily

__all__ = ["SpectralFamily"]
