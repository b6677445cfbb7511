"""Each package with compiled code, imported in a process of its own, so that a crash names its cause."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from envfix.probes.bench import Bench, NotHere, Outcome, probe
from envfix.problems.runtime import PROBE_FAILED

_MOST_AT_ONCE = 8


@probe("native", gpu=False, quick=False)
def native_packages_import(bench: Bench) -> Outcome:
    linking = bench.env.linking
    if linking is None or not linking.native:
        raise NotHere("no other package has compiled code")
    addons = {addon.name: addon for addon in linking.addons}
    has_driver = bench.env.driver is not None and bench.env.driver.works

    def attempt(name: str) -> Outcome:
        assert linking is not None
        first = ["torch"] if name in addons and addons[name].links_torch else []
        return bench.run("native_import", first=first, modules=linking.native[name])

    with ThreadPoolExecutor(min(_MOST_AT_ONCE, os.cpu_count() or 1)) as pool:
        outcomes = dict(zip(linking.native, pool.map(attempt, linking.native), strict=True))
    bad = {name: outcome for name, outcome in outcomes.items() if outcome.status != "passed"}
    # A crash always counts. An exception counts for what belongs to the GPU stack, unless it only wants a GPU.
    failed = {
        name: outcome
        for name, outcome in bad.items()
        if outcome.status == "failed"
        and (outcome.problem is not PROBE_FAILED or (name in addons and (has_driver or _is_link_error(outcome))))
    }
    if failed:
        worst = min(failed.values(), key=lambda outcome: outcome.problem is PROBE_FAILED)
        return replace(worst, detail="; ".join(f"importing {name}: {one.detail}" for name, one in failed.items()))
    others = f"; not judged: {', '.join(f'{name} ({one.detail[:80]})' for name, one in bad.items())}" if bad else ""
    return Outcome("passed", f"{len(outcomes) - len(bad)} of {len(outcomes)} packages import alone{others}")


def _is_link_error(outcome: Outcome) -> bool:
    signs = ("undefined symbol", "cannot open shared object", "' not found", "invalid ELF", "file too short")
    return any(sign in outcome.output for sign in signs) and "libcuda.so" not in outcome.output
