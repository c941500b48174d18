"""A slice of the soak on real NFS. The processes use both of its clients, and change clients
whenever they are started again. The emulated processor is slow, so the faults are few."""

import hashlib
import random

from following import land
from harness import MUSTER, model_bytes, run, write_csv
from wide_ids import IDS, rows_of

WIDE = "--label label --model fm --dim 256 --min-count 1 --kernel portable"
FAULTS = [
    (kind, role) for kind in ("kill", "freeze") for role in ("coordinator", "server", "worker")
]

SCRIPT = """
    cd /run
    mkdir export/$name
    declare -A pid client=([coordinator]=b [server]=a [worker]=a)
    declare -A rank=([coordinator]=0 [server]=1 [worker]=2)
    trap 'kill -KILL $(jobs -p) 2>/dev/null || true' EXIT
    trap 'tail -n 20 $name.*.log' ERR
    # Usage: start ROLE. It takes the client that it did not have before.
    start() {
        [[ ${client[$1]} == a ]] && client[$1]=b || client[$1]=a
        OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_RANK=${rank[$1]} $muster train $training \\
            --servers 1 --threads 1 --bind 127.0.0.1 --out ${client[$1]}/$name/run \\
            >>$name.$1.log 2>&1 &
        pid[$1]=$!
    }
    saved() { ls export/$name/run/checkpoints 2>/dev/null | tail -1; }
    note_files() { find export/$name/run -type f >>$name.files 2>/dev/null || true; }
    for role in server worker coordinator; do start $role; done
    for fault in $faults; do
        before=$(saved) role=${fault#*:}
        until [[ $(saved) != "$before" ]]; do kill -0 ${pid[coordinator]}; sleep 0.1; done
        note_files
        if [[ $fault == kill:* ]]; then
            kill -KILL ${pid[$role]}
            wait ${pid[$role]} 2>/dev/null || test $? = 137
            start $role
        else
            kill -STOP ${pid[$role]}; sleep 1; kill -CONT ${pid[$role]}
        fi
    done
    for role in coordinator server worker; do wait ${pid[$role]}; done
    cat $name.*.log $name.files
    sha256sum export/$name/run/model.safetensors
"""


def disturb(nfs, place, name, flags, saving):
    """Makes each fault once, after a new checkpoint, in an order that `name` seeds. Gives the logs,
    and the names of the files that the run had at the faults."""
    run("train", *flags.split(), "--threads", 1, "--out", place / "calm")
    order = random.Random(name).sample(FAULTS, len(FAULTS))
    faults = " ".join(f"{kind}:{role}" for kind, role in order)
    settings = f"muster={MUSTER} name={name} training='{flags} {saving}' faults='{faults}'"
    output = nfs.run(settings + SCRIPT).output
    assert hashlib.sha256(model_bytes(place / "calm")).hexdigest() in output, output
    assert "damaged" not in output
    return output


def test_deltas_and_kept_rows(nfs, tmp_path):
    data = write_csv(tmp_path / "wide.csv", rows_of(range(IDS)))
    flags = f"{data} {WIDE} --holdout 0 --batch 128 --slice 64 --max-steps 100"
    output = disturb(nfs, tmp_path, "kept", flags, "--cache on --checkpoint-every 4steps")
    assert "/delta-" in output
    assert "using the rows in" in output
    assert "sending rows to" not in output


def test_following_with_model_deltas(nfs, tmp_path):
    for number in range(16):
        users = range(100 * number, 100 * number + 100) if number else range(IDS)
        land(tmp_path / "in", f"{number:03}.csv", rows_of(users))
    flags = f"{tmp_path / 'in'} --follow {WIDE} --batch 8192 --slice 1024 --max-steps 16"
    output = disturb(nfs, tmp_path, "followed", flags, "")
    assert "/model.layers/" in output
    assert "/delta-" in output
