"""Each module here lists its sets in `SETS`."""

import importlib
import pkgutil

from bench.model import Set


def all_sets() -> dict[str, Set]:
    modules = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return {found.name: found for module in modules for found in module.SETS}
