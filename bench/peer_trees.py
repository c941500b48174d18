"""LightGBM and CatBoost on one table. Prints each one's test AUC and logloss as JSON, and the
processor time of its fitting, which leaves out reading the files.

Usage: peer_trees.py TRAIN TEST [--only NAME] [--threads N] [Muster's flags for the columns]
Both have their default settings, and stop early on a tenth of the training rows: the latest tenth
with --time. LightGBM gets up to 600 trees, and CatBoost up to 1,000, or 300 on over a million rows.
"""

import argparse
import json
import time

import catboost
import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

PATIENCE = 50


def load(path: str, flags: argparse.Namespace) -> pd.DataFrame:
    rows = pd.read_csv(path, keep_default_na=False, na_values=[""]).drop(columns=flags.ignore)
    for key, side in (flags.user, flags.users), (flags.item, flags.items):
        if side:
            rows = rows.merge(pd.read_csv(side), on=key, how="left")
            rows[key] = rows[key].astype(str)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in "train", "test", "--label", "--user", "--item", "--users", "--items", "--time":
        parser.add_argument(name)
    for name in "--multi", "--ignore":
        parser.add_argument(name, action="append", default=[])
    parser.add_argument("--only", choices=["LightGBM", "CatBoost"])
    parser.add_argument("--threads", type=int, help="of LightGBM")
    flags = parser.parse_args()
    parts = [load(path, flags) for path in (flags.train, flags.test)]
    rows, count = pd.concat(parts, ignore_index=True), len(parts[0])
    labels = rows.pop(flags.label).to_numpy()
    for name in flags.multi:
        members = rows.pop(name).str.get_dummies("|")
        rows[[f"{name}{i}" for i in range(members.shape[1])]] = members.to_numpy()
    categories = [name for name in rows if not pd.api.types.is_numeric_dtype(rows[name])]
    rows[categories] = rows[categories].fillna("").astype(str).astype("category")
    if flags.time:
        order = np.argsort(rows.pop(flags.time).to_numpy()[:count], kind="stable")
    else:
        order = np.random.default_rng(1).permutation(count)
    fit, stop = np.split(order, [count * 9 // 10])
    held = rows.iloc[stop], labels[stop]

    light = lightgbm.LGBMClassifier(n_estimators=600, verbose=-1, n_jobs=flags.threads)
    stopping = lightgbm.early_stopping(PATIENCE, verbose=False)
    cat = catboost.CatBoostClassifier(
        iterations=300 if count > 1_000_000 else 1000,
        cat_features=categories,
        early_stopping_rounds=PATIENCE,
        allow_writing_files=False,
        verbose=False,
    )
    found = {}
    for name, model, keywords in (
        ("LightGBM", light, {"eval_set": [held], "callbacks": [stopping]}),
        ("CatBoost", cat, {"eval_set": held}),
    ):
        if flags.only not in (None, name):
            continue
        features, start = rows.iloc[fit], time.process_time()
        model.fit(features, labels[fit], **keywords)
        seconds = time.process_time() - start
        scores = model.predict_proba(rows.iloc[count:])[:, 1]
        found[name] = {
            "auc": roc_auc_score(labels[count:], scores),
            "logloss": log_loss(labels[count:], scores),
            "cpu_seconds": seconds,
        }
    print(json.dumps(found))


if __name__ == "__main__":
    main()
