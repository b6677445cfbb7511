"""Which files and packages a job can do without."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from envfix.matrix.store import Matrix, Row

Role = Literal["dispensable", "interchangeable", "program", "imported"]


@dataclass(frozen=True, kw_only=True)
class FileRole(Row):
    FILE, TABLE, KEY = "files", "roles", ("role",)
    role: Role
    names: tuple[str, ...]


def role_of(matrix: Matrix, path: str) -> Role | None:
    name = path.rpartition("/")[2]
    return next((row.role for row in matrix.rows(FileRole) if any(fnmatchcase(name, one) for one in row.names)), None)
