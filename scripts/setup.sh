# shellcheck shell=bash
# Sourced by the other scripts. `setup NAME [EXTRAS]` leaves envfix installed in .tools/NAME and sets $python.
# PATH and VIRTUAL_ENV stay untouched, because they name the environment that envfix examines.

root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." && pwd)

find_python() {
  local candidate
  for candidate in "${ENVFIX_PYTHON:-}" python3 python3.{14,13,12,11,10} /usr/bin/python3 python; do
    if [ -n "$candidate" ] && "$candidate" -I -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  echo "error: envfix needs Python 3.10 or newer to run; name one in ENVFIX_PYTHON" >&2
  return 3
}

setup() {
  local home="$root/.tools/$1" wanted base
  python="$home/bin/python"
  wanted="$root $(cksum <"$root/pyproject.toml")"
  if [ -x "$python" ] && [ "$(cat "$home/installed" 2>/dev/null)" = "$wanted" ]; then return; fi

  base=$(find_python) || exit 3
  echo "Setting envfix up in $home (once)" >&2
  if "$base" -I -m venv --clear "$home" >/dev/null 2>&1; then
    set -- "$python" -I -m pip install "$root${2:-}"
  elif "$base" -I -m venv --clear --without-pip "$home" && "$base" -m pip --version >/dev/null 2>&1; then
    set -- "$base" -m pip --python "$python" install "$root${2:-}" # Debian ships venv without pip's bootstrap
  else
    echo "error: $base cannot make a virtual environment with pip in $home; install python3-venv" >&2
    exit 3
  fi
  # The user's pip constraints and targets describe their environment, not this one.
  if ! PIP_CONSTRAINT='' PIP_USER=0 "${@:1:$#-1}" --quiet --editable "${!#}" >"$home/setup.log" 2>&1 </dev/null; then
    tail -n 20 "$home/setup.log" >&2
    exit 3
  fi
  echo "$wanted" >"$home/installed"
}
