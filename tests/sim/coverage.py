"""Judges the tallies that the simulated tests leave: coverage.py TALLY...

A tally's name starts with its GPU, and each line has a kind, a name and a count.
"""

import re
import sys
from collections import Counter
from pathlib import Path

BLACKWELL = re.compile(r"tcgen05|block_scale|kind::|cta_group|e2m1|clusterlaunchcontrol")
SM100 = r"(sm100_gemm|set_up_groups<true, \w+, \w+, true>)"

# Kernels that are compiled for GPUs whose plans cannot choose them.
UNREACHABLE = {
    r"list_tokens on sm_(?!90)": "only Hopper's product gathers tokens",
    r"add_dots on sm_(?!90)": "only Hopper's product differentiates the gate",
    r"\b128, 256\b.* on sm_(86|89|120)": "the tile needs more shared memory",
    rf"{SM100}.* on sm_100$": "they are off unless PLUMB_ENABLE_SM100=1, which the tests as sm_100f set",
    r"sm120_gemm.* on sm_(90a|120)$": "the tests as sm_120f have them all",
    r"^(?!.*sm120_gemm).* on sm_120f$": "the tests as sm_120 have the portable kernels",
    rf"^(?!.*{SM100}).* on sm_100f$": "the tests as sm_100 have the portable kernels",
}


def in_any_order(form):
    """Compilers differ in how they order and spell an instruction's modifiers."""
    opcode, _, details = form.partition(" ")
    if "kind::mxf4" in opcode:  # Two spellings of one instruction; only the second compiles for a family of GPUs.
        opcode = opcode.replace("scale_vec::4X", "block16").replace("scale_vec::2X", "block32")
    if "tcgen05" in opcode and "kind::mxf8f6f4" in opcode:
        opcode = opcode.replace("scale_vec::1X", "block32")
    return (*sorted(opcode.split(".")), details)


def faults(tallies):
    counts = {"kernel": Counter(), "form": Counter(), "peer form": Counter()}
    for tally in tallies:
        for line in tally.read_text().splitlines():
            kind, name, count = line.split("\t")
            counts[kind][tally.name.split(".")[0], name] += int(count)
    for gpu, kernels in sorted(Counter(gpu for gpu, _ in +counts["kernel"]).items()):
        print(f"{gpu}: {kernels} kernels were simulated")

    if not counts["kernel"] or not counts["peer form"]:
        yield "the tallies name no kernel of Plumb's, or no instruction of a peer's"
    for (gpu, kernel), launches in sorted(counts["kernel"].items()):
        if launches == 0 and not any(re.search(pattern, f"{kernel} on {gpu}") for pattern in UNREACHABLE):
            yield f"no test launches {kernel} on {gpu}"
    witnessed = {in_any_order(form) for _, form in counts["peer form"]}
    for form in sorted({form for _, form in counts["form"]}):
        if BLACKWELL.search(form) and in_any_order(form) not in witnessed:
            yield f"no peer's kernel shows that the simulator is right about {form}"


if __name__ == "__main__":
    sys.exit("\n".join(faults([Path(name) for name in sys.argv[1:]])) or 0)
