"""Packs the package, its extension and the libraries that it loads into a wheel."""

import argparse
import base64
import hashlib
import re
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import tomllib

# Importing PyTorch has loaded all of these.
SYSTEM_LIBRARY = re.compile(r"(lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so|ld-linux)")
TORCH_LIBRARIES = ["libtorch_python.so", "libtorch_cpu.so", "libc10.so"]


def read_project(path: Path) -> dict[str, Any]:
    project: dict[str, Any] = tomllib.loads(path.read_text())["project"]
    return project


def metadata(project: dict[str, Any]) -> str:
    lines = [
        "Metadata-Version: 2.4",
        f"Name: {project['name']}",
        f"Version: {project['version']}",
        f"Summary: {project['description']}",
        f"License-Expression: {project['license']}",
        f"Requires-Python: {project['requires-python']}",
        *(f"Requires-Dist: {each}" for each in project["dependencies"]),
    ]
    return "".join(f"{line}\n" for line in lines)


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def bundle_libraries(extension: Path, target: Path, patchelf: str) -> list[str]:
    """Copies the extension to `target`, and its libraries to lib/ beside it.

    The loader knows a library by its name alone, so each gets a new one. Another package's
    Abseil can then neither replace Weft's nor be replaced by it.
    """
    listing = subprocess.check_output(["ldd", extension], text=True)
    libraries = {
        name: Path(path)
        for name, path in re.findall(r"(\S+) => (\S+)", listing)
        if not SYSTEM_LIBRARY.match(name)
    }
    renamed = {name: name.replace("lib", "libweft_", 1) for name in libraries}
    renames = [word for pair in renamed.items() for word in ("--replace-needed", *pair)]

    def place(source: Path, path: Path, search: str) -> None:
        copy(source, path)
        subprocess.run([patchelf, *renames, path], check=True)
        subprocess.run([patchelf, "--force-rpath", "--set-rpath", search, path], check=True)

    place(extension, target, "$ORIGIN/lib")
    needs = [word for name in TORCH_LIBRARIES for word in ("--add-needed", name)]
    subprocess.run([patchelf, *needs, target], check=True)
    for name, source in libraries.items():
        path = target.parent / "lib" / renamed[name]
        place(source, path, "$ORIGIN")
        subprocess.run([patchelf, "--set-soname", path.name, path], check=True)
    return list(libraries)


def add_licenses(files: list[Path], folder: Path, libraries: list[str]) -> None:
    for file in files:
        # conda's are under licenses/PACKAGE, and Gloo's is at the top of its repository.
        copy(file, folder / re.split("/licenses/|^external/", str(file))[-1])
    notices = "".join(path.read_text() for path in folder.glob("NOTICE*.txt"))
    for library in libraries:
        if re.split("[._]", library)[0] not in notices:
            raise SystemExit(f"{library} would be shipped without its licence")


def write_archive(root: Path, record: str, output: Path) -> None:
    """Its bytes do not depend on who made it, or when."""
    contents = {
        str(path.relative_to(root)): path.read_bytes()
        for path in sorted(root.rglob("*"))
        if path.is_file()
    }
    lines = []
    for name, data in contents.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
        lines.append(f"{name},sha256={digest.decode()},{len(data)}\n")
    contents[record] = "".join([*lines, f"{record},,\n"]).encode()
    with zipfile.ZipFile(output, "w") as archive:
        for name, data in contents.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patchelf", required=True)
    parser.add_argument("--torch-version", required=True)
    for flag in ("--output", "--project", "--extension"):
        parser.add_argument(flag, type=Path, required=True)
    for flag in ("--sources", "--licenses"):
        parser.add_argument(flag, type=Path, nargs="+", required=True)
    arguments = parser.parse_args()

    project = read_project(arguments.project)
    name, version, tag = arguments.output.stem.split("-", 2)
    if version != project["version"]:
        raise SystemExit(f"the wheel is named {version}, but the project is {project['version']}")
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        info = root / f"{name}-{version}.dist-info"
        for source in arguments.sources:
            copy(source, root / name / source.name)
        (root / name / "torch_version.txt").write_text(arguments.torch_version)
        libraries = bundle_libraries(
            arguments.extension, root / name / arguments.extension.name, arguments.patchelf
        )
        add_licenses(arguments.licenses, info / "licenses", libraries)
        (info / "METADATA").write_text(metadata(project))
        (info / "WHEEL").write_text(
            f"Wheel-Version: 1.0\nGenerator: weft\nRoot-Is-Purelib: false\nTag: {tag}\n"
        )
        write_archive(root, f"{info.name}/RECORD", arguments.output)


if __name__ == "__main__":
    main()
