"""Running uv: it closes dependencies, downloads and unpacks, but never writes to a live environment."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from envfix.formats.cache import spare_cache_home
from envfix.index.http import CHECK_ACCESS
from envfix.index.settings import IndexSettings
from envfix.index.stall import StallGuard
from envfix.index.watch import Watch
from envfix.model.errors import InputError, NoSolutionError, WorkError
from envfix.model.text import excerpt, without_credentials

PROJECT = "envfix-request"
# Settings of uv that would overrule envfix's choice of build, or redirect an install.
_OVERRULING = ("UV_TORCH_BACKEND", "UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_REQUIRE_HASHES", "UV_NO_VERIFY_HASHES")
_CHATTER = ("warning:", "Using ", "Downloading ", " Download")


class BuildError(WorkError):
    """A package's own build step failed."""

    def __init__(self, message: str, output: str) -> None:
        super().__init__(message)
        self.output = without_credentials(output)

    @property
    def release(self) -> tuple[str, str] | None:
        """The package and the version, where it came from an index."""
        failed = re.search(r"Failed to (?:download and )?build `([\w.-]+)==([^`]+)`", self.output)
        return (failed[1], failed[2]) if failed else None

    @property
    def package(self) -> str | None:
        """Its name, wherever it came from."""
        failed = re.search(r"Failed to (?:download and )?build `([\w.-]+)(?:==| @ )", self.output)
        return failed[1] if failed else None

    @property
    def cause(self) -> str:
        """The line of the build's output that says why it failed."""
        if "torch<0" in self.output:
            return "it needs torch to tell its requirements"
        raised = re.findall(r"^[ \t]*((?:[\w.]+(?:Error|Exception)\b|error: (?!Failed to)).*)", self.output, re.M)
        return excerpt(raised[-1] if raised else _explanation(self.output), 300)


def uv_executable() -> str:
    try:
        import uv

        return os.fspath(uv.find_uv_bin())
    except (ImportError, FileNotFoundError):
        if found := shutil.which("uv"):
            return found
        raise WorkError("uv is neither installed beside envfix nor on PATH", "reinstall envfix") from None


def run_uv(
    arguments: Sequence[str],
    settings: IndexSettings,
    environ: Mapping[str, str | None] | None = None,
    watch: Watch | None = None,
) -> str:
    """Indexes go through variables, where `ps` does not show their credentials and no text can become an option.

    A None in `environ` unsets that variable.
    """
    for word in arguments:
        if re.search("[\ud800-\udfff]", os.fsencode(word).decode(errors="surrogateescape")):
            raise InputError(f"uv cannot take {word}, which is not UTF-8", "rename the folder")
    variables = {name: value for name, value in os.environ.items() if name not in _OVERRULING}
    chosen = {
        "UV_DEFAULT_INDEX": settings.index_url,
        "UV_INDEX": " ".join(url.replace(" ", "%20") for url in settings.extra_index_urls),
        # pip takes the best version from any index.
        "UV_INDEX_STRATEGY": "unsafe-best-match"
        if settings.extra_index_urls and not settings.takes_first_index
        else None,
        "UV_FIND_LINKS": ",".join(map(_link, settings.find_links)),
        "UV_INSECURE_HOST": " ".join(settings.trusted_hosts),
        "SSL_CERT_FILE": settings.certificate,
        "SSL_CLIENT_CERT": settings.client_certificate,
    }
    merged = {**variables, **{name: value for name, value in chosen.items() if value}, **(environ or {})}
    variables = {name: value for name, value in merged.items() if value is not None}
    if spare := spare_cache_home("uv"):  # this moves only uv's default, not a cache that the user has named
        variables["XDG_CACHE_HOME"] = str(spare)
    if variables.get("UV_LINK_MODE") == "symlink":  # links into the cache would not survive `uv cache clean`
        del variables["UV_LINK_MODE"]
    options = ["--color=never", "--no-progress", "--no-python-downloads"]
    if settings.offline:
        options.append("--offline")
    if settings.no_index:
        options.append("--no-index")
    with tempfile.TemporaryDirectory(prefix="envfix-") as folder:
        if list(arguments[:2]) in (["pip", "compile"], ["build", "--sdist"]):
            # Gigabytes of torch are not fetched for a source's metadata: its build fails, and envfix reads it instead.
            Path(folder, "no-torch.txt").write_text("torch<0", encoding="utf-8")
            limits = (Path(folder, "no-torch.txt").as_uri(), *variables.get("UV_BUILD_CONSTRAINT", "").split())
            options += [f"--build-constraints={path}" for path in limits]
        done = _run([uv_executable(), *arguments, *options], variables, Path(folder, "said"), watch)
    if done.returncode == 0:
        return done.stdout
    said = _explanation(done.stderr)
    if refusal := re.search(r"An index URL \((\S+)\) [^.]*?(40[13] \w+)", said):
        raise WorkError(f"the index {refusal[1]} answers {refusal[2]}", "check its credentials")
    if re.search(r"Failed to (download and )?build `", said) or list(arguments[:2]) == ["build", "--sdist"]:
        raise BuildError(f"uv failed: {said}", done.stderr)
    if damaged := re.search(r"The structure of `(\S+)` \(v(\S+)\) was invalid:? Failed to read from zip", said):
        message = f"the wheel of {damaged[1]} {damaged[2]} is cut short, damaged, or a login page in its place"
        raise WorkError(message, CHECK_ACCESS)
    if "No solution found" in done.stderr:
        raise _no_solution(said)
    raise WorkError(f"uv failed: {said}")


def _no_solution(said: str) -> NoSolutionError:
    """Turn uv's account of a conflict into an error with typed facts. uv offers it only as prose."""
    said = re.sub(r"^No solution found when resolving dependencies:?\s*", "", said)
    return NoSolutionError(
        said.replace(f"{PROJECT} depends on", "the plan needs").replace(PROJECT, "the plan"),
        involves_torch="torch" in said,
        package_missing="not found" in said,
        unlisted=set(re.findall(r"(?:no versions? of|only(?= [\w.-]+==\S+ is available)) (\w[\w.-]*\w)", said)),
        requirements=re.findall(r"[\w.-]+[<>=!~]\S*[\w*]", said),
    )


def _link(place: str) -> str:
    """uv splits the variable at commas, and takes a `#` in a path for the start of a fragment."""
    return place.replace(",", "%2C") if "://" in place else Path(place).absolute().as_uri()


def _run(
    command: Sequence[str], variables: Mapping[str, str], log: Path, watch: Watch | None
) -> subprocess.CompletedProcess[str]:
    def said() -> str:
        return log.read_text(encoding="utf-8", errors="replace")

    started = time.monotonic()
    with log.open("wb") as stderr:
        uv = subprocess.Popen(command, env=variables, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr)
    guard = StallGuard(uv.pid)
    with uv:
        try:
            while True:
                try:
                    answer = uv.communicate(timeout=1)[0].decode(errors="replace")
                    return subprocess.CompletedProcess(command, uv.returncode, answer, said())
                except subprocess.TimeoutExpired:
                    guard.check(time.monotonic() - started)
                    if watch:
                        watch(said(), uv.pid, time.monotonic() - started)
        finally:
            uv.kill()
            uv.wait()  # or it would write into a stage that is being deleted


def _explanation(stderr: str) -> str:
    lines = [line.strip(" ×╰─▶├│") for line in stderr.splitlines() if not line.startswith(_CHATTER)]  # noqa: RUF001
    text = " ".join(re.sub(r"^(error|cause|Caused by): ", "", line) for line in lines if line)
    return without_credentials(text if len(text) < 3000 else f"{text[:1000]} [...] {text[-1800:]}")
