"""The matrix: typed rows, read from TOML and validated when first asked for."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, TypeVar, cast

from envfix.formats.toml import read_toml
from envfix.model.codec import ShapeError, decode
from envfix.model.errors import InputError

_HERE = Path(__file__).parent
SHIPPED = _HERE / "data" if (_HERE / "data").is_dir() else _HERE.parents[2] / "matrices"


@dataclass(frozen=True, kw_only=True)
class Row:
    """One fact. A subclass names its place, `FILE.toml`'s array `TABLE`, and needs no other registration."""

    FILE: ClassVar[str]
    TABLE: ClassVar[str]
    KEY: ClassVar[tuple[str, ...]]
    """The fields that tell one row from another."""

    checked: bool
    src: tuple[str, ...]
    unchecked: tuple[str, ...] = ()
    """Keys of a checked row that its sources do not show."""
    note: str = ""

    @property
    def key(self) -> Hashable:
        return tuple(getattr(self, name) for name in self.KEY)


R = TypeVar("R", bound=Row)
T = TypeVar("T")


class Matrix:
    def __init__(self, folder: Path = SHIPPED) -> None:
        self._folder = folder
        self._files: dict[Path, dict[str, Any]] = {}
        self._memory: dict[object, Any] = {}

    def rows(self, kind: type[R]) -> tuple[R, ...]:
        if kind not in self._memory:
            self._memory[kind] = self._load(kind)
        return cast(tuple[R, ...], self._memory[kind])

    def derived(self, derive: Callable[["Matrix"], T]) -> T:
        """The result of `derive`, worked out once."""
        if derive not in self._memory:
            self._memory[derive] = derive(self)
        return cast(T, self._memory[derive])

    @property
    def sources(self) -> dict[str, str]:
        return self.derived(Matrix._read_sources)

    def _read_sources(self) -> dict[str, str]:
        files = sorted((self._folder / "sources").glob("*.toml"))
        return {key: text for path in files for key, text in self._read(path).get("sources", {}).items()}

    def _read(self, path: Path) -> dict[str, Any]:
        if path not in self._files:
            self._files[path] = read_toml(path, "matrix file")
        return self._files[path]

    def _load(self, kind: type[R]) -> tuple[R, ...]:
        path = self._folder / f"{kind.FILE}.toml"
        rows: dict[Hashable, R] = {}
        for number, data in enumerate(self._read(path).get(kind.TABLE, ()), 1):
            try:
                row = decode(kind, data, strict=True)
                if not row.src or not set(row.src) <= self.sources.keys():
                    raise ShapeError(f"must name entries of [sources], not {list(row.src)}", "src")
                if rows.setdefault(row.key, row) is not row:
                    raise ShapeError(f"repeats an earlier row's {', '.join(kind.KEY)}")
            except ValueError as error:
                raise InputError(f"{path}, row {number} of {kind.TABLE}: {error}") from error
        return tuple(rows.values())


@cache
def load_matrix() -> Matrix:
    return Matrix()
