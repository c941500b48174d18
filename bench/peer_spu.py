"""One party of SecretFlow's ECDH set intersection on Curve25519, in which both get the result.

Usage: peer_spu.py RANK PORT_0 PORT_1 INPUT OUTPUT FIGURES [LIBRARY]
LIBRARY is built from no_multiplication.c. With it, spu takes its path for processors with IFMA,
and calls that library in place of crypto_mb.
"""

import ctypes
import json
import struct
import subprocess
import sys
import time
from pathlib import Path

from spu import libpsi, libspu, psi

# Machine code for x86-64.
RETURN_TRUE = bytes.fromhex("b801000000 c3")  # mov eax, 1; ret
LOAD_ADDRESS, JUMP = bytes.fromhex("48b8"), bytes.fromhex("ffe0")  # mov rax, ...; jmp rax


def address_of(library: str, function: str) -> int:
    return ctypes.cast(ctypes.CDLL(library)[function], ctypes.c_void_p).value or 0


def leave_out_multiplication(library: str) -> None:
    """spu has crypto_mb linked in, so its two functions are overwritten in this process."""
    symbols = subprocess.check_output(["nm", "--defined-only", libpsi.__file__], text=True)
    offsets = {name: int(at, 16) for at, _, name in map(str.split, symbols.splitlines())}
    base = address_of(libpsi.__file__, "PyInit_libpsi") - offsets["PyInit_libpsi"]
    copier = struct.pack("<Q", address_of(library, "copy_points"))
    with Path("/proc/self/mem").open("r+b", buffering=0) as memory:
        for name, code in [
            ("_ZN4yacl13hasAVX512ifmaEv", RETURN_TRUE),
            ("mbx_x25519_mb8", LOAD_ADDRESS + copier + JUMP),
        ]:
            memory.seek(base + offsets[name])
            memory.write(code)


def main(rank: str, first_port: str, second_port: str, source: str, out: str, figures: str) -> None:
    parties = libspu.link.Desc()
    for port in (first_port, second_port):
        parties.add_party(port, f"127.0.0.1:{port}")
    link = libspu.link.create_brpc(parties, int(rank))
    config = psi.PsiExecuteConfig(
        protocol_conf=psi.PsiProtocolConfig(
            protocol=psi.PsiProtocol.PROTOCOL_ECDH,
            broadcast_result=True,
            ecdh_params=psi.EcdhParams(curve=psi.EllipticCurveType.CURVE_25519),
        ),
        input_params=psi.InputParams(path=source, selected_keys=["id"], keys_unique=True),
        output_params=psi.OutputParams(path=out),
    )
    start = time.process_time()
    joined = psi.psi_execute(config, link).intersection_count
    cpu_seconds = time.process_time() - start
    link.stop_link()
    Path(figures).write_text(json.dumps({"joined": joined, "cpu_seconds": cpu_seconds}))


if __name__ == "__main__":
    for stand_in in sys.argv[7:]:
        leave_out_multiplication(stand_in)
    main(*sys.argv[1:7])
