"""One peer with its defaults on one table. It runs in the peers' own environment.

python quality_peers.py catboost|realmlp_td TRAIN.csv TEST.csv TARGET
"""

import json
import sys
import time

import catboost
import pandas as pd
import pytabkit


def main(learner: str, train_file: str, test_file: str, target: str) -> None:
    train, test = pd.read_csv(train_file), pd.read_csv(test_file)
    known, truth = train.pop(target), test.pop(target)
    labels = [name for name in train if not pd.api.types.is_numeric_dtype(train[name])]
    has_classes = not pd.api.types.is_numeric_dtype(known)
    gaps = dict.fromkeys(labels, "missing")
    if learner == "catboost":
        kind = catboost.CatBoostClassifier if has_classes else catboost.CatBoostRegressor
        model, options = kind(verbose=0, random_seed=0), {"cat_features": labels}
    else:
        kind = pytabkit.RealMLP_TD_Classifier if has_classes else pytabkit.RealMLP_TD_Regressor
        model, options = kind(random_state=0, device="cpu"), {"cat_col_names": labels}
        gaps |= train.drop(columns=labels).median().to_dict()  # it takes no missing numbers
    train, test = (own.fillna(gaps).astype(dict.fromkeys(labels, object)) for own in (train, test))
    started = time.perf_counter()
    model.fit(train, known.to_numpy(), **options)
    seconds = time.perf_counter() - started
    predicted, truth = model.predict(test).ravel(), truth.to_numpy()
    if has_classes:
        error = (predicted != truth).mean()
    else:
        error = ((predicted - truth) ** 2).mean() ** 0.5 / truth.std()
    print(json.dumps({"error": float(error), "fit_s": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
