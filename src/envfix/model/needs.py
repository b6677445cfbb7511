"""What installed packages need of each other, and do not get."""

from typing import Literal

from envfix.model.frozen import frozen

Trial = Literal["untried", "imports", "breaks", "inconclusive"]
"""What importing the package showed. It is inconclusive where it failed for another cause or gave no answer."""


@frozen
class Unmet:
    """`package` needs the package `needs`, which is absent or in another version."""

    package: str
    needs: str
    wanted: str
    """What follows the name in a requirement: any extras, then the specifier."""
    source: str = ""
    """The metadata or the file that shows the need."""
    through: str = ""
    """The extra of a third package that asks for it, such as `jax[cuda12]`."""
    sign: str = ""
    """For a need that no metadata declares, how the file shows it, such as "imports pkg_resources"."""
    module: str = ""
    """For such a need, the module that the import's error must name."""
    in_stack: bool = False
    """Whether `package` uses CUDA, stands on a package that does, or is needed by either."""
    trial: Trial = "untried"
    error: str = ""
    """The import's own error."""
    stand_in: str = ""
    """Another build of the absent `needs`, which installing that would overwrite."""

    @property
    def requirement(self) -> str:
        return self.needs + self.wanted
