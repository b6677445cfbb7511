"""What a reader is given."""

from collections.abc import Mapping

from envfix.collect.sysfs import SystemFiles
from envfix.matrix.store import Matrix
from envfix.model.frozen import frozen
from envfix.model.interpreter import Interpreter
from envfix.model.snapshot import Snapshot


@frozen
class Reading:
    env: Snapshot
    """The host, the interpreter, its packages and torch. The driver's children are still at work."""
    python: Interpreter
    environ: Mapping[str, str]
    """Every variable, as the interpreter has them once its start-up hooks have run."""
    files: SystemFiles
    matrix: Matrix

    @property
    def on_target(self) -> bool:
        """False where this host only holds the environment, so that its devices and limits say nothing."""
        return self.env.origin == "live"
