"""`envfix lock`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from envfix.formats.inputs import recording_inputs
from envfix.locking.bounds import keeping_bounds, read_bounds
from envfix.locking.conda import with_conda_python
from envfix.locking.formats import DEFAULT_FORMAT, choose_format
from envfix.locking.formats.base import LockTask
from envfix.locking.freezing import frozen_lock, installed_environment, require_freezable
from envfix.locking.machines import bare_fleet
from envfix.locking.making import make_lock, target_notes, with_revalidation
from envfix.locking.pins import ParsedLock
from envfix.locking.repeating import LockOptions, completed
from envfix.locking.request import read_lock_request
from envfix.locking.upgrading import letting_go, up_to, upgrade_notes
from envfix.matrix.loading import load_matrix
from envfix.model.errors import InputError
from envfix.model.lock import Image, Locked
from envfix.model.packages import requirement_name
from envfix.model.paths import PathLike
from envfix.model.request import Indexes, Progress, Request, Target, silent
from envfix.model.text import without_credentials


def lock(
    request: Request | None = None,
    target: Target | None = None,
    indexes: Indexes | None = None,
    *,
    format: str | None = None,
    output: PathLike | None = None,
    upgrade: bool = False,
    upgrade_packages: Sequence[str] = (),
    exclude_newer: str | None = None,
    check: bool = False,
    freeze: bool = False,
    verify: bool = False,
    image: Image | None = None,
    ignore: Sequence[str] = (),
    progress: Progress = silent,
) -> Locked:
    """Pin the request for the target and write it to `output`: a file, a folder, or `-` to write nothing.

    Without requirements, the earlier lock's command is repeated. Its pins are kept, unless `upgrade` or for
    `upgrade_packages`. `exclude_newer` is a day, a moment or an age. `check` only tells whether that lock still fits.
    `freeze` pins the target's environment as it is, in place of a request. `verify` installs the lock aside, and
    adds bounds until its packages import.
    """
    matrix = load_matrix()
    groups = (request or Request(), target or Target(), indexes or Indexes(), image or Image())
    whole = completed(LockOptions(*groups, ignore, format, output, freeze, exclude_newer), matrix)
    options = whole.options
    target, indexes, image, ignore, freeze = (
        options.target,
        options.indexes,
        options.image,
        options.ignore,
        options.freeze,
    )
    format_type = choose_format(options.format, options.output)
    destination = format_type.destination(options.output, image, check=check)
    path = destination.path
    request = format_type.outside_request(options.request, path)
    if freeze and (upgrade_packages or options.exclude_newer):
        raise InputError("--freeze pins what is installed", "leave out --upgrade-package and --exclude-newer")
    if freeze and verify:
        raise InputError("--verify may change pins, and --freeze may not", "run `envfix verify` on the environment")
    if freeze:
        require_freezable(request, format_type)
    with recording_inputs() as inputs:
        target = with_conda_python(target, request)
        installed, fleet = installed_environment(target, matrix) if freeze else (None, bare_fleet(target, matrix))
        asked = read_lock_request(request, indexes, ignore, matrix, path.parent, fleet[0])
    lock_format = format_type(LockTask(destination, asked, inputs, fleet, matrix, image, progress))

    format_words = [] if format_type is DEFAULT_FORMAT else ["--format", format_type.name]
    base = None
    if verify:
        from envfix.locking.trying import interpreter_for, scratch  # these load all the readers of a live machine

        base = interpreter_for(fleet[0], target.python)
    imported, notes = None, whole.notes
    if installed:
        earlier = lock_format.read()
        made = frozen_lock(installed, asked, lock_format, format_words)
    else:
        asked, earlier = lock_format.full_request(), lock_format.read()
        if whole.added_earlier:
            still_required = {need.name for need in asked.wanted.requirements}
            typed = (text for text in whole.added_earlier if requirement_name(text) in still_required)
            asked = replace(asked, typed=tuple(typed))
        kept, asked = letting_go(upgrade_packages, ParsedLock() if upgrade else earlier, asked, lock_format)
        if options.exclude_newer:
            asked, date_notes = up_to(options.exclude_newer, asked, lock_format)
            notes += date_notes
        if upgrade:
            asked = replace(asked, wanted=replace(asked.wanted, project_pins=None))
        asked = with_revalidation(asked, kept, lock_format)
        make = partial(make_lock, asked, kept, lock_format, format_words)
        made = keeping_bounds(make, [] if upgrade and verify else read_bounds(earlier.header))
        if base:
            from envfix.experiments.import_cure import ImportCure  # trials need Unix, and a plain lock does not
            from envfix.locking.tightening import Tightening

            pins = replace(request, requirements=[str(need) for need in asked.wanted.requirements if not need.url])
            if not asked.has_project:  # the format read the project, and its parts are among the requirements
                pins = replace(pins, extras=(), all_extras=False, groups=())
            with scratch(base, lock_format.task, asked) as aside:
                cure = ImportCure(matrix, pins, indexes, aside.folder, progress)
                made, imported = Tightening(make, aside, cure).until_it_imports(made)
    made = replace(made, from_project=whole.from_project)
    new = lock_format.write(made, asked)
    differences = tuple(lock_format.compare(earlier, new))

    text = without_credentials(str(new.files[path]))
    notes += tuple(upgrade_notes(upgrade_packages, earlier, made, lock_format))
    notes += (*made.plan.notes, *new.notes, *target_notes(made, lock_format))
    if destination.printing:
        if text != new.files[path]:
            notes += (f"the credentials in {path} are left out here",)
        return Locked(format_type.name, "printed", made, text, (), differences, notes, imported)
    paths = tuple(map(str, dict.fromkeys((path, *new.files))))
    result = Locked(format_type.name, "unchanged", made, text, paths, differences, notes, imported)
    if check:
        differences += tuple(f"{file} is missing" for file in new.files if not file.is_file())
        return replace(result, outcome="stale" if differences else "fits", differences=differences)
    return replace(result, outcome="written") if lock_format.save(new) else result
