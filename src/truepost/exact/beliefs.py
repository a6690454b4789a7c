from truepost.exact.filtered import FilteredMoments as Beliefs

__all__ = ["Beliefs"]
