# Sourced by the other scripts. Moves to the top of the repository and defines how tools are installed.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/freshet

have() { command -v "$1" >/dev/null; }

fail() {
  echo "error: $*" >&2
  exit 1
}

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

# Installs those of the named Debian packages that are missing.
debian_packages() {
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  # Fails if any one source is out of reach, which need not be the one with these packages.
  as_root apt-get update -qq || true
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
}

# Installs version $2 of conda-forge's package $1 into $cache/$1-$2.
conda_package() {
  local prefix=$cache/$1-$2
  compgen -G "$prefix/conda-meta/$1-$2-*.json" >/dev/null && return
  rm -rf "$prefix"
  micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$1=$2"
}

# Installs the requirements in file $2 into the virtual environment $cache/$1.
python_packages() {
  if have apt-get; then debian_packages python3-venv; fi
  [[ -x $cache/$1/bin/pip ]] || python3 -m venv "$cache/$1"
  "$cache/$1/bin/pip" install --quiet --disable-pip-version-check --requirement "$2"
}

# Puts MinIO on the PATH, if it is there or can be installed. The chaos test runs it.
find_minio() {
  local version=2025.01.20.14.49.07
  if have micromamba; then
    conda_package minio-server $version || fail "cannot install MinIO"
    PATH=$PATH:$cache/minio-server-$version/bin
  fi
  have minio
}
