"""`cmake --install`, and the Debian package that `cpack` makes."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from commands import serving
from harness.cluster import BINARY, ROOT, Cluster
from harness.completions import complete

BUILD = Path(BINARY).parent
pytestmark = pytest.mark.skipif(not (BUILD / "CPackConfig.cmake").exists(), reason="troupe is not in a build folder")


def output(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, **options)


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir()}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed") / "a prefix"
    output("cmake", "--install", BUILD, "--prefix", folder)
    return folder


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("dpkg-dev is not installed")
    folder = tmp_path_factory.mktemp("package")
    output("cpack", "-B", folder, cwd=BUILD, umask=0o077)
    (file,) = folder.glob("troupe_*.deb")
    return file


@pytest.fixture(scope="module")
def unpacked(package):
    output("dpkg-deb", "--raw-extract", package, package.parent / "root")
    return package.parent / "root"


def test_an_installed_troupe_serves(prefix, start, tiny_model, reference):
    cluster = start(tiny_model, binary=prefix / "bin/troupe", device="cpu")
    assert complete(cluster, [5, 6], 20) == reference(tiny_model, [5, 6], 20)


@pytest.mark.skipif(not (BUILD / "libtroupe_cuda.so").exists(), reason="the CUDA back end was not built")
def test_an_installed_troupe_loads_its_own_plugin(prefix, tmp_path, tiny_model):
    # An empty library passes for the driver until the plugin calls it.
    output("cc", "-shared", "-x", "c", "/dev/null", "-o", tmp_path / "libcuda.so.1")
    command = [prefix / "bin/troupe", "up", Cluster(tmp_path, tiny_model, device="cuda").file]
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "LD_DEBUG": "files"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert f"calling init: {prefix}/lib/troupe/libtroupe_cuda.so" in result.stderr


def test_what_the_manual_links_to_is_installed_with_it(prefix):
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [page.parent / link for page in pages for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())]
    targets = {link.relative_to(ROOT) for link in links if link.exists()}
    assert targets and [target for target in targets if not (prefix / "share/doc/troupe" / target).exists()] == []


def test_the_package_is_the_installation_and_the_service(prefix, unpacked):
    assert set(map(str, files_in(unpacked / "usr") ^ files_in(prefix))) == {
        "share/lintian/overrides/troupe",
        "share/zsh/site-functions/_troupe",
        "share/zsh/vendor-completions/_troupe",
    }
    assert {path.name for path in unpacked.iterdir()} == {"DEBIAN", "etc", "lib", "usr"}
    settings = {f"/etc/{path}" for path in files_in(unpacked / "etc")}
    assert "/etc/troupe/cluster.yaml" in settings
    assert set((unpacked / "DEBIAN/conffiles").read_text().split()) == settings


def test_root_owns_every_file_and_anyone_may_read_it(package):
    entries = {tuple(line.split()[:2]) for line in output("dpkg-deb", "--contents", package).splitlines()}
    assert entries == {(mode, "root/root") for mode in ("drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--")}


def test_it_depends_on_the_programs_libraries_and_on_no_others(package):
    depends = {entry.split()[0] for entry in output("dpkg-deb", "--field", package, "Depends").split(",")}
    needed = set(re.findall(r"NEEDED.*\[(.*)\]", output("readelf", "--dynamic", BINARY)))
    assert {"adduser", "ca-certificates"} < depends
    # A dependency may be a name that a package provides.
    installed = output("dpkg-query", "--show", "--showformat=${binary:Package},${Package},${Provides}\n").splitlines()
    owners = [line.split(",")[0] for line in installed if depends & set(re.split("[, ]", line))]
    held = {owner: needed & set(re.findall(r"[^/\n]+", output("dpkg-query", "-L", owner))) for owner in owners}
    assert set().union(*held.values()) == needed
    assert {owner for owner, libraries in held.items() if not libraries} == {"adduser", "ca-certificates"}


@pytest.mark.parametrize(
    ("shell", "path"),
    [
        ("bash", "bash-completion/completions/troupe"),
        ("fish", "fish/vendor_completions.d/troupe.fish"),
        ("zsh", "zsh/vendor-completions/_troupe"),
    ],
)
def test_completions_are_where_debians_shells_look(unpacked, shell, path):
    assert (unpacked / "usr/share" / path).read_text() == output(BINARY, "completions", shell)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_unit(unpacked, tmp_path):
    unit = (unpacked / "lib/systemd/system/troupe.service").read_text()
    (tmp_path / "troupe.service").write_text(unit.replace("=/usr/bin/troupe", f"={unpacked}/usr/bin/troupe"))
    assert "troupe" not in output("systemd-analyze", "verify", tmp_path / "troupe.service", stderr=subprocess.STDOUT)


@pytest.mark.parametrize("command", ["up", "node --name local"])
def test_the_units_commands_start_reload_and_stop_the_packaged_file(unpacked, launch, tmp_path, tiny_model, command):
    pools = yaml.safe_load((unpacked / "etc/troupe/cluster.yaml").read_text())["pools"]
    cluster = Cluster(tmp_path, tiny_model, pools=pools)
    unit = (unpacked / "lib/systemd/system/troupe.service").read_text()

    def command_line(key):
        line = re.search(f"^{key}=(.*)", unit, re.MULTILINE)[1].replace("$TROUPE_COMMAND", command)
        program, *arguments = shlex.split(line.replace("/etc/troupe/cluster.yaml", str(cluster.file)))
        return [f"{unpacked}{program}", *arguments]

    program, *arguments = command_line("ExecStart")
    serving(launch(cluster, *arguments, prefix=["sh", "-c", f'exec {program} "$@"']))
    cluster.write(routing={"max_queue": 7})
    assert "routing.max_queue: 256 -> 7" in output(*command_line("ExecReload"))

    assert cluster.stop() == 0
