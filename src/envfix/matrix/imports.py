"""What to touch when a package is imported, and how an import says that it wants a GPU."""

import re

from envfix.matrix.store import Matrix, Row
from envfix.model.frozen import frozen_by_keyword


@frozen_by_keyword
class MainNames(Row):
    """The lazily loaded names that most users of a package need."""

    FILE, TABLE, KEY = "imports", "main_names", ("package",)
    package: str
    names: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    """Submodules that they need, and that importing the package leaves unloaded."""


@frozen_by_keyword
class BackendVariable(Row):
    """A package that imports the framework which `variable` names. Programs often set that in their first lines."""

    FILE, TABLE, KEY = "imports", "backend_variable", ("package",)
    package: str
    variable: str
    default: str
    others: tuple[str, ...]
    """Like `default`, each is both a value of the variable and the name of a package."""


@frozen_by_keyword
class FrameworkModule(Row):
    """The module of a GPU framework that other packages stand on."""

    FILE, TABLE, KEY = "imports", "frameworks", ("module",)
    module: str
    packages: tuple[str, ...]


@frozen_by_keyword
class GpuWanted(Row):
    FILE, TABLE, KEY = "imports", "gpu_wanted", ("pattern",)
    pattern: str


@frozen_by_keyword
class UsedUndeclared(Row):
    """A package that others import without requiring it, so that a change to it can affect any of them."""

    FILE, TABLE, KEY = "imports", "used_undeclared", ("package",)
    package: str
    probes: tuple[str, ...] = ()
    """The probes that a change to it can affect, beside those of imports. If empty, each that imports a package."""


def main_names(matrix: Matrix, package: str) -> tuple[str, ...]:
    return next((row.names for row in matrix.rows(MainNames) if row.package == package), ())


def main_submodules(matrix: Matrix, package: str) -> tuple[str, ...]:
    return next((row.modules for row in matrix.rows(MainNames) if row.package == package), ())


def wants_gpu(matrix: Matrix, message: str) -> bool:
    return any(re.search(row.pattern, message) for row in matrix.rows(GpuWanted))
