"""One party of SecretFlow's ECDH set intersection on Curve25519, in which both get the result.

Usage: peer_spu.py RANK PORT_0 PORT_1 INPUT OUTPUT FIGURES
"""

import json
import sys
import time
from pathlib import Path

from spu import libspu, psi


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
    main(*sys.argv[1:])
