"""Is my sampler right? Check MCMC draws against the exact posterior."""

import lazy_loader

# The names in __init__.pyi load on first use, so that `import truepost` waits for no heavy library.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
