"""Checks that includes and imports run one way, and that the library keeps its unsafe constructs where they belong."""

import ast
import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

CORE = {"api_headers", "moe_header", "core"}
TOOLKIT = CORE | {"layout", "ptx", "tile", "gemm", "toolkit_header", "cuda"}
STEPS = {"problem", "steps"}

# For each part: its folder or files (the first match counts), and the parts that it may include besides itself.
PARTS: dict[str, tuple[str, set[str]]] = {
    "api_headers": ("include/plumb/plumb.h", {"core"}),
    "moe_header": ("include/plumb/moe.h", CORE),
    "core": ("include/plumb/core/", CORE),
    "layout": ("include/plumb/layout/", CORE),
    "ptx": ("include/plumb/ptx/", CORE | {"layout", "cuda"}),
    "tile": ("include/plumb/tile/", CORE | {"layout", "ptx", "cuda"}),
    "gemm": ("include/plumb/gemm/", CORE | {"layout", "ptx", "tile", "cuda"}),
    "toolkit_header": ("include/plumb/", TOOLKIT),
    "overlap": ("src/api/overlap", {"problem"}),
    "problem": ("src/problem/", CORE),
    "steps": ("src/steps/", CORE | {"problem"}),
    "kernels": ("src/kernels/", TOOLKIT | STEPS),
    "plan": ("src/plan/", CORE | STEPS),
    "cpu": ("src/cpu/", CORE | STEPS),
    "runtime": ("src/runtime/", TOOLKIT | STEPS | {"plan", "kernels"}),
    "api": ("src/api/", CORE | STEPS | {"overlap", "plan", "cpu", "runtime"}),
    "cli": ("cli/", CORE | {"layout", "cpu", "cuda"}),
    "python": ("python/", CORE | {"overlap"}),
    "check": ("check/", set()),  # An independent witness shares no code with the library.
    "sim": ("sim/", {"cuda"}),  # Likewise.
}
INCLUDE_ROOTS = ("include", "src", "cli", "check", "sim/include", "tests", ".")
SUFFIXES = {".h", ".hpp", ".cuh", ".cpp", ".cu"}

INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)')
CUDA_HEADER = re.compile(r"cuda[./_]|cooperative_groups|driver_types|vector_types")
PEER_HEADER = re.compile(r"cutlass/|cute/|cublas")
COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)

# A cast to an integer, void* or Function* claims no alignment, so only casts to other pointers and to references count.
CAST = r"(?:reinterpret_cast|bit_cast)\s*[<(](?!\s*(?:const )?(?:void|Function)\s*\*\s*[>,])[^;(\n]*[*&]\s*(?:>\s*\(|,)"
ROW = (
    r"(?:\b(?:Format|DType|Activation|Grouping|Loop|Arch)::\w+"
    r"|\bPLUMB_(?:B?F\d\d|E\dM\d|UNQUANTIZED|FP8_\w+|\w\wFP\d|SPLIT_\w|MASKED|\w*LIST|\w\wLU\w*)\b)"
)
PTX_ACCESS = (
    r"\bptx::(?:ld|st(?:_|matrix)|cp_async(?!_commit|_wait)|prefetch|tma_|bulk_store|mbarrier_|tensormap_|replace_bits"
    r"|\w+_object|dynamic_shared|griddepcontrol_wait)"
)
LIBRARY = ("include/", "src/")
KERNELS = ("src/", "include/plumb/gemm/")


class Ban(NamedTuple):
    pattern: str
    message: str
    within: tuple[str, ...] = LIBRARY
    homes: tuple[str, ...] = ()


CLAIM = Ban(r"\balign_down\b|unsafe_assume<[^<>,]+,[^<>,]+,", "this claims an alignment; use aligned<N>()", KERNELS)
BANS = (
    Ban(r"\b(?:asm|__asm__|__asm)\b", "inline assembly belongs in ptx/", homes=("include/plumb/ptx/",)),
    Ban(CAST, "a pointer cast belongs in ptx/ or ptr.hpp", homes=("include/plumb/ptx/", "include/plumb/core/ptr.hpp")),
    Ban(r"\b__restrict|\b__ldg\b|ld\.global\S*\.nc\b", "a read-only load belongs nowhere: it passes the grid wait"),
    Ban(rf"{ROW}\s[<>]=?\s|\s[<>]=?\s+{ROW}", "this enum's order means nothing; read its table", ("",)),
    Ban(r"\b(?:Grid|Ptr|Multiple)Access\b", "only the typed core may open or forge its types", KERNELS),
    Ban(PTX_ACCESS, "a kernel reaches memory through typed pointers, not through ptx::", KERNELS),
    CLAIM,
)

# Each of these files may make one such claim.
CLAIMS = {
    "include/plumb/gemm/feed.hpp": "a shifted operand's maps start at the aligned address below each line",
    "include/plumb/gemm/row_writer.cuh": "start() has checked the rows, and a second pointer would spill",
    "src/kernels/copy/chunk_reader.cuh": "it reads the aligned chunks round an element, and shifts them",
    "src/kernels/gemm/direct/lane_readers.cuh": "the host has found the width, and each lane would check it again",
    "src/kernels/gemm/stage_reader.cuh": "a lane's alignment depends on a layout that is chosen at run time",
}


def part_of(path: str) -> str:
    return next((name for name, (prefix, _) in PARTS.items() if path.startswith(prefix)), path.split("/")[0])


def included_part(root: Path, source: Path, header: str) -> str | None:
    """None for the standard library and other dependencies."""
    own_root = root / source.relative_to(root).parts[0]
    for folder in (source.parent, own_root, *(root / name for name in INCLUDE_ROOTS)):
        target = (folder / header).resolve()
        if target.is_file() and target.is_relative_to(root):
            return part_of(target.relative_to(root).as_posix())
    if PEER_HEADER.match(header):
        return "a peer library"
    return "cuda" if CUDA_HEADER.match(header) else None


def findings(root: Path, source: Path) -> Iterator[str]:
    path = source.relative_to(root).as_posix()
    part = part_of(path)
    if part not in PARTS:
        yield f"{path}: belongs to no part that tools/check_imports.py knows"
        return
    code = COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), source.read_text())
    for number, line in enumerate(code.splitlines(), start=1):
        if include := INCLUDE.match(line):
            other = included_part(root, source, include[1])
            if other not in {None, part, *PARTS[part][1]}:
                yield f"{path}:{number}: {part} may not include {other} ({include[1]})"
    for ban in BANS:
        if path.startswith(ban.within) and not path.startswith(ban.homes):
            for match in list(re.finditer(ban.pattern, code))[int(ban is CLAIM and path in CLAIMS) :]:
                number = code.count("\n", 0, match.start()) + 1
                yield f"{path}:{number}: {ban.message}"


def imported_names(node: ast.AST, package: str) -> Iterator[str]:
    """The full names that a module imports, at any time. Only `framework_of` may load what depends on it."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.FunctionDef) and (package, node.name) == ("plumb._base", "framework_of")):
        for child in ast.iter_child_nodes(node):
            yield from imported_names(child, package)


def import_cycle(folder: Path) -> list[str]:
    names = {}
    for source in sorted(folder.glob("plumb/**/*.py")):
        package = ".".join(source.parent.relative_to(folder).parts)
        module = package if source.stem == "__init__" else f"{package}.{source.stem}"
        names[module] = list(imported_names(ast.parse(source.read_bytes(), source), package))
    graph = {module: [one if one in names else one.rpartition(".")[0] for one in names[module]] for module in names}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return [f"python: an import cycle: {' imports '.join(reversed(error.args[1]))}"]
    return []


def check(root: Path) -> list[str]:
    folders = ("include", "src", "cli", "python", "check", "sim")
    sources = sorted(path for folder in folders for path in (root / folder).rglob("*") if path.suffix in SUFFIXES)
    return [finding for source in sources for finding in findings(root, source)] + import_cycle(root / "python")


if __name__ == "__main__":
    sys.exit("\n".join(check(Path(__file__).resolve().parents[1])) or 0)
