"""Each way of installing Muster gives one that works away from the checkout."""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys

import harness
import pyarrow.parquet
import pytest
from harness import ROOT

BUILD = ROOT / "build"
BUILD_DEADLINE_S = 900
ALONE = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def sh(*words, cwd=None, **variables):
    done = subprocess.run(
        [str(word) for word in words],
        cwd=cwd,
        env=ALONE | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
        timeout=BUILD_DEADLINE_S,
    )
    assert done.returncode == 0, f"{words}\n{done.stdout}\n{done.stderr}"
    return done.stdout


@pytest.fixture(scope="module")
def wanted(tmp_path_factory):
    """The checkout's own run on the sample."""
    out = tmp_path_factory.mktemp("wanted")
    assert harness.train(harness.ADULT, out, "--epochs", 1)["valid_auc"] > 0.89
    return out


def check_command(command, sample, place, wanted):
    """With a worker, which the command has to find as well."""
    flags = ["--label", "label", "--out", "run", "--epochs", 1, "--workers", 1, "--fresh", "--json"]
    assert json.loads(sh(*command, "train", sample, *flags, cwd=place))["workers"] == 1
    assert harness.model_bytes(place / "run") == harness.model_bytes(wanted)
    sh(*command, "predict", "run", sample, "--keep", "age", "--out", "ages.parquet", cwd=place)
    assert pyarrow.parquet.read_metadata(place / "ages.parquet").num_rows == 32561


def test_the_library_exports_the_listed_functions_which_are_the_headers():
    listed = [
        name for file in ROOT.glob("packaging/symbols/*") for name in file.read_text().split()
    ]
    exported = sh("nm", "--dynamic", "--defined-only", "--just-symbols", BUILD / "libmuster.so")
    first = (ROOT / "tests/compat/release-0.1/symbols.txt").read_text().split()
    versioned = {f"{name}@@MUSTER_0.{1 if name in first else 2}" for name in [*first, *listed]}
    assert set(exported.split()) == {"MUSTER_0.1", "MUSTER_0.2", *versioned}
    headers = "".join(file.read_text() for file in ROOT.glob("include/muster/*.h"))
    assert sorted(re.findall(r"^MUSTER_API[^(]*?(\w+)\(", headers, re.M)) == sorted(listed)
    assert re.search(r"SONAME +libmuster\.so\.0\n", sh("objdump", "-p", BUILD / "libmuster.so"))


@pytest.mark.parametrize("compiler", ["cc -x c -std=c99", "c++ -x c++ -std=c++11"])
def test_each_header_compiles_alone(compiler):
    flags = ["-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-pedantic", "-I", ROOT / "include"]
    sh(*compiler.split(), *flags, *ROOT.glob("include/muster/*.h"))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installed tree that has since been moved."""
    place = tmp_path_factory.mktemp("installed")
    sh("cmake", "--install", BUILD, "--prefix", place / "first")
    return (place / "first").rename(place / "moved")


def check_search_paths(place):
    """No program or library there may look for libraries in or under the working directory."""
    checked = set()
    for file in place.rglob("*"):
        if file.is_file() and (os.access(file, os.X_OK) or ".so" in file.name):
            with open(file, "rb") as opened:
                if opened.read(4) != b"\x7fELF":
                    continue
            checked.add(file.name)
            for paths in re.findall(r"\((?:RPATH|RUNPATH)\).*\[(.*)\]", sh("readelf", "-d", file)):
                for path in paths.split(":"):
                    assert path.startswith(("/", "$ORIGIN")), f"{file}: {paths}"
    assert {"muster", "libmuster.so"} <= checked


def test_nothing_built_or_installed_loads_from_the_working_directory(prefix):
    check_search_paths(BUILD)
    check_search_paths(prefix)


def check_example(program, wanted, tmp_path, **variables):
    names = re.findall(r"[\w-]+", sh("zstd", "-dc", harness.ADULT).partition("\n")[0])
    given = {"age": "52", "education": "Masters"}
    row = harness.write_csv(tmp_path / "row.csv", [names, [given.get(name) for name in names]])
    printed = sh(program, wanted, "Age=52", "education=Masters", **variables)
    assert [float(printed)] == harness.predict(wanted, row)


def test_a_program_builds_with_pkg_config(prefix, wanted, tmp_path):
    folder = next(prefix.rglob("muster.pc")).parent
    flags = sh("pkg-config", "--cflags", "--libs", "muster >= 0.1", PKG_CONFIG_PATH=folder).split()
    sh("cc", prefix / "share/doc/muster/examples/score.c", *flags, "-o", tmp_path / "score")
    check_example(tmp_path / "score", wanted, tmp_path, LD_LIBRARY_PATH=folder.parent)


def test_a_program_builds_with_cmake(prefix, wanted, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.20)
        project(user C)
        find_package(muster 0.1 REQUIRED)
        add_executable(score {prefix}/share/doc/muster/examples/score.c)
        target_link_libraries(score muster::muster)
    """)
    sh("cmake", "-G", "Ninja", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    sh("cmake", "--build", "build", cwd=tmp_path)
    check_example(tmp_path / "build/score", wanted, tmp_path)


def test_the_man_page_has_every_flag_that_help_has(prefix):
    source = gzip.decompress((prefix / "share/man/man1/muster.1.gz").read_bytes())
    page = subprocess.run(
        ["groff", "-man", "-ww", "-Tascii", "-P-cbou"], input=source, capture_output=True
    )
    assert (page.returncode, page.stderr) == (0, b"")
    sections = dict(re.findall(r"^   muster (\w+)\n((?: {4}.*\n|\n)*)", page.stdout.decode(), re.M))
    assert list(sections) == re.findall(r"^  (\w+)  ", harness.run("--help").stdout, re.M)
    for command, section in sections.items():
        flags = set(re.findall(r"^  (--[\w-]+)", harness.run(command, "--help").stdout, re.M))
        assert flags - {"--json"} == set(re.findall(r"^ {7}(--[\w-]+)", section, re.M))


@pytest.mark.slow  # It compresses Arrow's libraries.
def test_the_deb_names_what_it_needs_and_trains_the_sample(wanted, tmp_path):
    sh("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (deb,) = tmp_path.glob("muster_*.deb")
    assert {"libuv1", "libjansson4"} <= set(sh("dpkg-deb", "--field", deb, "Depends").split())
    assert "reads Parquet" in sh("dpkg-deb", "--field", deb, "Description")
    assert "Inst muster" in sh("apt-get", "install", "--simulate", "--reinstall", deb, LC_ALL="C")
    sh("dpkg-deb", "--extract", deb, tmp_path)
    sample = tmp_path / "usr/share/doc/muster/examples/adult/train.csv.zst"
    check_command([tmp_path / "usr/bin/muster"], sample, tmp_path, wanted)
    assert list(tmp_path.glob("usr/lib/**/libmuster.so.0"))
    check_search_paths(tmp_path / "usr")


def test_a_missing_library_is_answered_with_the_packages_to_install(tmp_path):
    with pytest.raises(AssertionError, match=r"sudo apt install cmake .* zlib1g-dev"):
        sh("cmake", "-G", "Ninja", "-S", ROOT, "-B", tmp_path, PKG_CONFIG_LIBDIR=tmp_path)


def test_a_library_that_is_too_old_is_named_with_the_version_needed(tmp_path):
    (tmp_path / "libuv.pc").write_text("Name: libuv\nDescription: old\nVersion: 1.43.0\n")
    with pytest.raises(AssertionError, match=r"libuv 1.44 or later, and this system has 1.43.0"):
        sh("cmake", "-G", "Ninja", "-S", ROOT, "-B", tmp_path, PKG_CONFIG_PATH=tmp_path)


def configure_with_nvcc(place, script, *options):
    """With a made-up CUDA toolkit, whose nvcc tells its version and otherwise runs `script`."""
    libraries = [f"lib64/lib{name}.so" for name in ("cudart", "cublas", "cublasLt")]
    for name in "bin/nvcc", "include/cuda_runtime.h", *libraries:
        (place / name).parent.mkdir(exist_ok=True)
        (place / name).touch(0o755)
    version = "echo 'Cuda compilation tools, release 12.4, V12.4.99'"
    (place / "bin/nvcc").write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && exec {version}\n{script}\n'
    )
    paths = [f"-DNVCC={place}/bin/nvcc", f"-DCUDAToolkit_ROOT={place}"]
    sh("cmake", "-G", "Ninja", "-S", ROOT, "-B", place / "build", *paths, *options)
    return place / "build"


@pytest.mark.parametrize("is_strict", ["OFF", "ON"])
def test_an_nvcc_that_fails_only_leaves_the_module_out(tmp_path, is_strict):
    script = "echo 'unsupported GNU version' >&2; exit 1"
    build = configure_with_nvcc(tmp_path, script, f"-DMUSTER_WERROR={is_strict}")
    said = sh("cmake", "--build", build, "--target", "gpu_module")
    assert "GPU workers are left out" in said
    assert "unsupported GNU version" in said
    sh("cmake", "--install", build, "--component", "gpu", "--prefix", tmp_path / "installed")
    assert not list(tmp_path.rglob("libmuster-gpu*"))


def test_an_error_in_the_module_itself_fails_a_strict_build(tmp_path):
    script = "case $1 in *module.cu) exit 1;; esac"
    build = configure_with_nvcc(tmp_path, script, "-DMUSTER_WERROR=ON")
    with pytest.raises(AssertionError, match=r"does\s+not\s+compile"):
        sh("cmake", "--build", build, "--target", "gpu_module")


TRAIN_IN_PYTHON = """
import sys, importlib.metadata, importlib.resources, muster
assert muster.__file__.startswith(sys.prefix)
assert muster.__version__ == importlib.metadata.version("muster")
assert (importlib.resources.files("muster") / "py.typed").is_file()
assert (importlib.resources.files("muster") / "estimators.py").is_file()
assert "sklearn" in importlib.metadata.metadata("muster").get_all("Provides-Extra")
muster.train(sys.argv[1], label="label", out="python-run", epochs=1, workers=1)
assert len(muster.Model("python-run").predict(sys.argv[1])) == 32561
"""


READ_BESIDE_PYARROW = """
import sys, muster, pyarrow, pyarrow.csv, pyarrow.parquet
assert pyarrow.__version__.startswith("18.")
pyarrow.parquet.write_table(pyarrow.csv.read_csv(sys.argv[1]), "sample.parquet")
model = muster.Model("python-run")
wanted = model.predict(sys.argv[1])
assert (model.predict("sample.parquet") == wanted).all()
assert (model.predict(pyarrow.parquet.read_table("sample.parquet")) == wanted).all()
"""


def check_pip_install(place, wanted, *words):
    python = place / "venv/bin/python"
    sh(sys.executable, "-m", "venv", "--without-pip", place / "venv")
    pip = [sys.executable, "-m", "pip", "--python", python]
    sh(*pip, "install", "--no-compile", *words, CFLAGS="-fno-inline -DKERNEL_COMPACT")  # Quicker.
    check_search_paths(next(place.glob("venv/lib/*/site-packages/muster")))
    sample = shutil.copy(harness.ADULT, place)
    check_command([place / "venv/bin/muster"], sample, place, wanted)
    check_command([python, "-m", "muster"], sample, place, wanted)
    sh(python, "-c", TRAIN_IN_PYTHON, sample, cwd=place)
    assert harness.model_bytes(place / "python-run") == harness.model_bytes(wanted)
    sh(*pip, "install", "--no-compile", "pyarrow==18.*")  # Not the one that the build used.
    sh(python, "-c", READ_BESIDE_PYARROW, sample, cwd=place)


@pytest.mark.slow
def test_pip_installs_from_git_and_from_the_wheel_that_it_built(wanted, tmp_path):
    """One test, since the build is slow. pip keeps the wheel of a URL that names a commit."""
    source = tmp_path / "source"
    for name in sh("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    sh(*git, "init")
    sh(*git, "add", ".")
    sh(*git, "commit", "--no-gpg-sign", "--no-verify", "--message", "The working tree")
    url = f"git+file://{source}@{sh(*git, 'rev-parse', 'HEAD').strip()}"
    check_pip_install(tmp_path / "git", wanted, "--cache-dir", tmp_path / "cache", url)

    shutil.rmtree(source)
    (wheel,) = (tmp_path / "cache").rglob("muster-*-py3-none-linux_*.whl")
    check_pip_install(tmp_path / "wheel", wanted, "--cache-dir", tmp_path / "cache", wheel)
