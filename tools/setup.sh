# shellcheck shell=bash
# The set-up that tools/run, tools/test and tools/lint share. Each step does nothing when it is already done, and
# none writes to stdout, reads stdin or changes the current folder.

root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
build=$root/build
# Resolved, since `python3 -m venv --clear` empties the target of a link and then refuses to fill it.
venv=$(realpath -m "$root/.venv")
requirements=$root/tests/requirements.txt

build_packages=(
  ca-certificates ccache cmake dpkg-dev file g++ mold ninja-build pkg-config
  capnproto libboost1.81-dev libcaf-dev libcapnp-dev libcli11-dev libcurl4-openssl-dev libpcre2-dev libspdlog-dev
  libssl-dev libucx-dev liburing-dev libutf8proc-dev libxxhash-dev libyaml-cpp-dev nlohmann-json3-dev
  prometheus-cpp-dev
)
test_packages=(
  libgmock-dev libgtest-dev python3-venv
  iproute2 libwrap0 openssh-client socat
  chromium chromium-driver fonts-dejavu-core
  fish zsh
)

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "${0##*/}: this is not Debian, so install these packages' equivalents yourself: $*" >&2
    return
  fi
  local package installed missing=() as_root=()
  installed=$(dpkg-query --show --showformat='${db:Status-Status} ${Package}\n' "$@" 2>/dev/null || true)
  for package; do
    grep -qxF "installed $package" <<<"$installed" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "there is no sudo; as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  echo "Installing ${missing[*]}" >&2
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -q -y -o DPkg::Lock::Timeout=300)
  # One unreachable third-party source fails the update, though Debian's own lists were fetched.
  "${apt[@]}" update >&2 </dev/null || true
  "${apt[@]}" install --no-install-recommends "${missing[@]}" >&2 </dev/null ||
    die "could not install ${missing[*]}; they come from Debian 12's main and security archives"
}

# One job a core, but no more than fit in memory: the largest files take a compiler nearly 2 GiB.
parallel_jobs() {
  if [[ -n ${CMAKE_BUILD_PARALLEL_LEVEL:-} ]]; then
    echo "$CMAKE_BUILD_PARALLEL_LEVEL"
    return
  fi
  local bytes container_limit jobs cores
  bytes=$(($(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo) * 1024))
  container_limit=$(cat /sys/fs/cgroup/memory.max 2>/dev/null || true)
  if [[ $container_limit =~ ^[0-9]+$ ]] && ((container_limit < bytes)); then bytes=$container_limit; fi
  # nproc would obey these, which are meant for other programs.
  cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
  jobs=$((bytes >> 31))
  echo $((jobs < 1 ? 1 : jobs > cores ? cores : jobs))
}

# locked FOLDER COMMAND...: two terminals may start at once, and neither Ninja nor pip guards its folder.
locked() {
  mkdir -p "$1"
  (
    flock 9
    "${@:2}" 9>&-
  ) 9<"$1"
}

has_setting() {
  grep -qxF -- "$1" <(sed -E 's/^([A-Za-z_]+):[A-Z]+=/\1=/' "$build/CMakeCache.txt" 2>/dev/null)
}

# A checkout that was moved or copied has a build folder that points at the old place.
is_configured() {
  [[ -f $build/build.ninja ]] && has_setting "CMAKE_HOME_DIRECTORY=$root"
}

# configure [NAME=VALUE...]
configure() {
  local setting options=()
  # The build folder remembers the prefix, until the variable is given again; empty means the system's UCX.
  if [[ -v TROUPE_UCX_PREFIX ]]; then
    set -- "$@" "TROUPE_UCX_PREFIX=${TROUPE_UCX_PREFIX:+$(realpath -ms -- "$TROUPE_UCX_PREFIX")}"
  fi
  is_configured || options+=(--fresh)
  for setting; do
    if ! is_configured || ! has_setting "$setting"; then options+=("-D$setting"); fi
  done
  ((${#options[@]})) || return 0
  locked "$build" cmake -S "$root" -B "$build" --preset release --log-level=WARNING "${options[@]}" >&2 </dev/null
}

build_targets() {
  locked "$build" ninja -C "$build" -j "$(parallel_jobs)" "$@" </dev/null |
    sed -uE '/^ninja: (Entering directory|no work to do)|Re-checking globbed directories/d' >&2
}

# unpack_server FOLDER PACKAGE PROGRAM: installing the package would also start its server for the whole machine, at
# once and at every boot.
unpack_server() {
  [[ ! -x $1/$3 ]] || return 0
  (cd "$1" && apt-get -qq download "$2" && dpkg-deb --extract ./*.deb . && rm ./*.deb) ||
    echo "${0##*/}: could not fetch $2, so the tests that need it will be skipped; try apt-get update"
}

prepare_tests() {
  install_packages "${build_packages[@]}" "${test_packages[@]}"
  configure TROUPE_TESTS=ON ${TROUPE_WERROR:+"TROUPE_WERROR=$TROUPE_WERROR"}
  locked "$build/openssh" unpack_server "$build/openssh" openssh-server usr/sbin/sshd >&2 </dev/null
  locked "$build/prometheus" unpack_server "$build/prometheus" prometheus usr/bin/prometheus >&2 </dev/null
}

fill_venv() {
  # The path is in the stamp because a virtual environment's scripts do not survive a move.
  local wanted
  wanted=$(echo "$venv" | cat - "$requirements")
  [[ $(cat "$venv/installed" 2>/dev/null) != "$wanted" ]] || return 0
  echo "Installing ${requirements#"$root/"} in $venv" >&2
  /usr/bin/python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$requirements"
  echo "$wanted" >"$venv/installed"
}

prepare_venv() {
  locked "$venv" fill_venv >&2 </dev/null
}
