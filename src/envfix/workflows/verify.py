"""`envfix verify`."""

from collections.abc import Sequence

from envfix.checks.engine import examine
from envfix.collect.live import collect
from envfix.matrix.loading import load_matrix
from envfix.model.paths import PathLike
from envfix.model.probes import Verification
from envfix.model.request import Progress, silent
from envfix.probes.suite import DEFAULT_TIMEOUT, choose
from envfix.target.project import ignored, stated_features, with_features
from envfix.verification.node import check_timeout, verify_node


def verify(
    python: PathLike | None = None,
    *,
    only: Sequence[str] = (),
    quick: bool = False,
    require_gpu: bool = False,
    bandwidth: bool = False,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    timeout: float = DEFAULT_TIMEOUT,
    progress: Progress = silent,
) -> Verification:
    """Run the probes, each in a child process that has `timeout` seconds.

    `ignore` silences findings; a probe that failed still counts as failed.
    """
    check_timeout(timeout)
    probes = choose(only, quick=quick, also=["bandwidth"] if bandwidth else [])
    stated, silenced = stated_features(features), ignored(ignore)
    env = with_features(collect(python, load_matrix(), meanwhile=examine), stated)
    return verify_node(env, probes, require_gpu=require_gpu, silenced=silenced, timeout=timeout, progress=progress)
