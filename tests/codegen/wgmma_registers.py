"""Usage: wgmma_registers.py CUOBJDUMP BINARY...

Fails if an instruction may write a register that a wgmma in flight still reads as A. ptxas 13.0 does that to a loop
that copies the next step's A into this step's. The PTX is right, so the simulator cannot show it.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(@!?U?P\d\s+)?(\S+) ?(.*?) *;")
WIDE = {r"\.128|^LDSM.*\.4$": 4, r"\.64|\.WIDE|^LDSM.*\.2$|^CS2R$": 2}
MOST_GROUPS = 4  # Older ones are merged.


def written(opcode, operands):
    first = re.match(r"(?:U?P[\dT], )?R(\d+)", operands)
    if not first or re.match(r".SETP|R2P|WARPSYNC|BAR|BRX|RET|NANOSLEEP", opcode):
        return set()
    width = next((width for pattern, width in WIDE.items() if re.search(pattern, opcode)), 1)
    return set(range(int(first[1]), int(first[1]) + width))


def after(groups, opcode, operands):
    """`groups` are the registers that each group in flight reads, oldest first. The last group is still open."""
    if "GMMA" in opcode:
        if a := re.match(r"R\w+, R(\d+)", operands):
            groups = (*groups[:-1], groups[-1] | frozenset(range(int(a[1]), int(a[1]) + 4)))
        if "gsb0" in operands:
            groups = (*groups, frozenset())
        if len(groups) > MOST_GROUPS:
            groups = (groups[0] | groups[1], *groups[2:])
    elif opcode.startswith("WARPGROUP.DEPBAR"):
        groups = groups[-1 - int(operands.split()[-1], 16) :]
    return groups if any(groups) else (frozenset(),)


def overwrites(sass):
    code = {int(address, 16): rest for address, *rest in INSTRUCTION.findall(sass)}
    found, seen, pending = set(), set(), [(0, (frozenset(),))]
    while pending:
        address, groups = state = pending.pop()
        if state in seen or address not in code:
            continue
        seen.add(state)
        guard, opcode, operands = code[address]
        if any(groups) and "GMMA" not in opcode and written(opcode, operands) & frozenset().union(*groups):
            found.add(f"{address:#x}: {opcode} {operands}")
        groups = after(groups, opcode, operands)
        if opcode.startswith("BRA"):
            pending.append((int(operands.split()[-1], 16), groups))
        if guard or "," in operands or opcode not in ("BRA", "EXIT"):
            pending.append((address + 16, groups))
    return sorted(found)


def check_itself():
    loop = (
        "/*0000*/ LDSM.16.M88.4 R4, [R0] ;/*0010*/ HGMMA R24, R4, gdesc[UR4], R24, gsb0 ;"
        "/*0020*/ {} ;/*0030*/ BRA 0x0 ;"
    )
    assert overwrites(loop.format("WARPGROUP.DEPBAR.LE gsb0, 0x1")) == ["0x0: LDSM.16.M88.4 R4, [R0]"]
    assert overwrites(loop.format("WARPGROUP.DEPBAR.LE gsb0, 0x0")) == []


def main(cuobjdump, *binaries):
    check_itself()
    os.environ["PATH"] += f":{Path(cuobjdump).parent}"  # For nvdisasm.
    sass = "".join(subprocess.check_output([cuobjdump, "-sass", "-arch", "sm_90a", x], text=True) for x in binaries)
    kernels = [text for text in sass.split("Function : ") if re.search(r"GMMA\S* R\d+, R\d", text)]
    faults = [f"{text.split()[0]} at {fault}" for text in kernels for fault in overwrites(text)[:3]]
    print(*faults, f"{len(kernels)} kernels keep A in registers", sep="\n")
    return bool(faults) or not kernels


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
