"""Which CUDA majors a fleet can run at all, whatever the package. Pure."""

import re

from packaging.requirements import Requirement
from packaging.version import Version

from envfix.matrix.cuda import Floor, Toolkit, driver_floor, driver_runs
from envfix.matrix.store import Matrix
from envfix.model.arch import Capability
from envfix.model.frozen import frozen
from envfix.model.snapshot import Fleet, Snapshot


@frozen
class Obstacle:
    """The GPU or the driver that rules out a CUDA major."""

    major: int
    needed: str
    present: str
    is_gpu: bool = False

    @property
    def facts(self) -> list[str]:
        return [f"CUDA {self.major} needs {self.needed}", f"the target has {self.present}"]


def oldest_gpu(matrix: Matrix, major: int) -> Capability | None:
    """Return the lowest compute capability that any toolkit of a CUDA major compiles for."""
    toolkits = (row for row in matrix.rows(Toolkit) if row.version.major == major)
    return min((arch.capability for row in toolkits for arch in row.sm.archs), default=None)


def driver_refuses(env: Snapshot, matrix: Matrix, major: int | None) -> bool:
    if env.driver is None or major is None:
        return False
    return driver_runs(matrix, env.driver, Version(f"{major}.0"), windows=env.host.windows) is False


def obstacle_to(fleet: Fleet, matrix: Matrix, major: int) -> Obstacle | None:
    """Return what keeps some machine from running code for a CUDA major; None if nothing is known to."""
    oldest = oldest_gpu(matrix, major)
    machines = [env for env in fleet if env.gpus != ()]
    for gpu in (gpu for env in machines for gpu in env.gpus or ()):
        if oldest and gpu.capability and gpu.capability < oldest:
            return Obstacle(major, f"compute capability {oldest}", str(gpu), is_gpu=True)
    for env in machines:
        if env.driver and driver_refuses(env, matrix, major):
            floor = driver_floor(matrix, major)
            present = f"driver {env.driver.version}" if env.driver.version else f"a driver for CUDA {env.driver.cuda}"
            return Obstacle(major, f"driver {floor.branch}" if floor else "a newer driver", present)
    return None


def runnable_majors(fleet: Fleet, matrix: Matrix) -> list[int]:
    """Return the CUDA majors that every machine runs, the newest first."""
    return sorted((row.cuda for row in matrix.rows(Floor) if not obstacle_to(fleet, matrix, row.cuda)), reverse=True)


def with_major(requirement: Requirement, old: int, new: int) -> Requirement:
    """Respell the major in a requirement's name and extras: `cupy-cuda13x` becomes `cupy-cuda12x`."""
    return Requirement(re.sub(rf"\b(cu|cuda-?){old}(?!\d)", rf"\g<1>{new}", str(requirement)))
