"""Rules for the package's source, beside tools/check_imports.py's ban on cycles."""

import ast
import re
from pathlib import Path

from tools.check_imports import imported_names

ROOT = Path(__file__).parents[2] / "python"
SOURCES = {path.relative_to(ROOT): ast.parse(path.read_bytes()) for path in sorted(ROOT.glob("plumb/**/*.py"))}
PARTS = [
    "_commands",
    "_base",
    "_ops",
    "_arrays",
    "_checkpoint",
    "_torch",
    "_nn",
    "_vllm",
    "nn",
    "_transformers",
    "transformers",
    "__init__",
]
OF_NAMED_TUPLES = {"_replace", "_fields", "_field_defaults", "_asdict", "_make"}
OF_MODULES = {"_buffers", "_parameters", "_non_persistent_buffers_set"}  # What a subclass of torch.nn.Module inherits.
OF_TRANSFORMERS = {"_apply_gate", "_apply_post_expert_norm"}
OF_TRANSFORMERS |= {"_keep_in_fp32_modules", "_keep_in_fp32_modules_strict"}
OF_TRANSFORMERS |= {"_hf_peft_config_loaded", "_keys_to_ignore_on_load_unexpected"}
OF_VLLM = {"_enum", "_get_quant_method"}


def test_each_part_imports_only_those_before_it():
    for path, tree in SOURCES.items():
        allowed = PARTS[: PARTS.index(Path(path.parts[1]).stem) + 1]
        names = [name for name in imported_names(tree, ".".join(path.parent.parts)) if name.startswith("plumb.")]
        assert [name for name in names if name.split(".")[1] not in allowed] == [], path


def test_one_module_names_pytorchs_private_hooks():
    others = {path: tree for path, tree in SOURCES.items() if path != Path("plumb/_torch/private.py")}
    nodes = [node for tree in others.values() for node in ast.walk(tree)]
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {node.target.id for node in nodes if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name)}
    attributes = [node for node in nodes if isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr)]
    own |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"}
    assert {node.attr for node in attributes} - own == OF_NAMED_TUPLES | OF_MODULES | OF_TRANSFORMERS | OF_VLLM
    imports = [name for tree in others.values() for name in imported_names(tree, "plumb")]
    assert [name for name in imports if name.startswith("torch.") and "._" in name] == []
