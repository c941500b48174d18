"""xLearn's factorization machine with 16 factors.

Usage: peer_xlearn.py train TEXT MODEL SETTINGS | peer_xlearn.py predict TEXT MODEL SCORES
"""

import json
import os
import sys

import xlearn


def main() -> None:
    action, text, model, last = sys.argv[1:]
    os.environ.setdefault("USER", "bench")  # It aborts without one.
    machine = xlearn.create_fm()
    machine.disableNorm()
    log = {"log": f"{model}.log"}
    if action == "train":
        machine.setTrain(text)
        machine.fit({"task": "binary", "k": 16, **log, **json.loads(last)}, model)
    else:
        machine.setTest(text)
        machine._set_Param(log)
        machine.predict(model, last)


if __name__ == "__main__":
    main()
