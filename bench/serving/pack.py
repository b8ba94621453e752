"""Packs what is used of the installed rivals, for Hopper alone, to carry to a machine with no network."""

import argparse
import re
import struct
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path

from bench.serving.pins import PINS, REQUIREMENTS
from bench.serving.rivals import vllm_files

# Patterns within the folder that pip installed into.
KEPT = (
    "*.dist-info/METADATA",
    "*.dist-info/licenses/*",
    "humming/**/*",
    "liger_kernel/**/*.py",
    "gemlite/**/*.py",
    "gemlite/configs/h100.json",
    f"{vllm_files.TRITON_KERNELS}/**/*.py",
    *(f"{vllm_files.TUNED_TILES}/*={device}*" for device in vllm_files.TUNED_DEVICES),
    *vllm_files.FUNCTIONS,
)
FATBIN_MAGIC = 0xBA55ED50
HOPPER_CUBIN = (2, 90)  # An image's kind and architecture.
SMALL_IMAGE_BYTES = 10_000  # Some small kernels come as PTX alone.


def foreign_images(fatbins: bytes | bytearray) -> Iterator[slice]:
    """Where a `.nv_fatbin` section holds code for other GPUs."""
    at = 0
    while at + 16 <= len(fatbins):
        magic, _, header, size = struct.unpack_from("<IHHQ", fatbins, at)
        if magic != FATBIN_MAGIC:
            at += 8
            continue
        image, at = at + header, at + header + size
        while image < at:
            kind, _, header, size, architecture = struct.unpack_from("<HHIQ12xI", fatbins, image)
            if (kind, architecture) != HOPPER_CUBIN and size >= SMALL_IMAGE_BYTES:
                yield slice(image + header, image + header + size)
            image += header + size


def copy_for_hopper(library: Path, copy: Path) -> None:
    """Other GPUs' code becomes zeros, which compress away."""
    subprocess.run(["strip", "--strip-unneeded", "-o", copy, library], check=True)
    sections = subprocess.check_output(["readelf", "-SW", copy], text=True)
    start, size = (int(field, 16) for field in re.findall(r"\.nv_fatbin\s+\S+\s+\S+\s+(\S+)\s+(\S+)", sections)[0])
    with copy.open("r+b") as file:
        file.seek(start)
        for image in foreign_images(file.read(size)):
            file.seek(start + image.start)
            file.write(bytes(image.stop - image.start))


def pack(folder: Path, archive: Path) -> None:
    files = {file for pattern in KEPT for file in folder.glob(pattern) if file.is_file() and file.suffix != ".pyc"}
    with tarfile.open(archive, "w:xz", preset=3) as tar, tempfile.TemporaryDirectory() as scratch:
        for file in sorted(files):
            tar.add(file, file.relative_to(folder))
        for library in vllm_files.LIBRARIES:
            copy_for_hopper(folder / library, Path(scratch, "library"))
            tar.add(Path(scratch, "library"), library)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.serving.pack", description=__doc__)
    parser.add_argument("folder", type=Path, help=f"from `pip install --no-deps --target FOLDER -r {REQUIREMENTS}`")
    parser.add_argument("archive", type=Path, help="the .tar.xz to write")
    args = parser.parse_args(arguments)
    installed = {one.name.replace("_", "-"): one.version for one in distributions(path=[str(args.folder)])}
    if missing := [f"{name}=={version}" for name, version in PINS.items() if installed.get(name) != version]:
        parser.error(f"'{args.folder}' lacks {', '.join(missing)}")
    if not args.archive.name.endswith(".tar.xz") or not args.archive.parent.is_dir():
        parser.error(f"the archive is '{args.archive}'; it must name a .tar.xz file in a folder that exists")
    pack(args.folder, args.archive)
    print(f"{args.archive}: {args.archive.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
