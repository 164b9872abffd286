"""SciPy's functions. SciPy is optional, so a module here loads once the user has its namesake."""

import pkgutil

from nbx.tracing import dispatch

for _module in pkgutil.iter_modules(__path__):
    dispatch.OPTIONAL[f"scipy.{_module.name}"] = f"{__name__}.{_module.name}"
