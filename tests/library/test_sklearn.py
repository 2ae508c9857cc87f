import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from epochal.sklearn import Classifier, Regressor
from tests.service import PENGUINS
from tests.tabular import dense

pytestmark = pytest.mark.filterwarnings("ignore::epochal.EpochalWarning")

# The default job passes too, but trains five networks for each of the checks' many fits.
QUICK = {
    "network": dense(),
    "training": {"epochs": 30, "optimizer": {"type": "adam", "learning_rate": 0.05}},
}


@parametrize_with_checks([Classifier(**QUICK), Regressor(**QUICK)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_a_frame_with_labels_and_gaps_goes_through_a_grid_search():
    frame = pd.read_csv(PENGUINS)
    features, species = frame.drop(columns="species"), frame["species"]
    only_year = [name for name in features if name != "year"]

    search = GridSearchCV(Classifier(**QUICK), {"ignore": [only_year, ["year"]]}, cv=2)
    search.fit(features, species)

    assert search.best_params_ == {"ignore": ["year"]}
    assert search.score(features, species) > 0.97
    assert list(search.classes_) == ["Adelie", "Chinstrap", "Gentoo"]


def test_probabilities_are_in_the_order_of_the_classes():
    labels = np.array(["b", "C", "NA", *map(str, range(9))] * 10)
    features = np.equal.outer(labels, labels[:12]).astype(float)

    classifier = Classifier(**QUICK).fit(features, labels)

    assert list(classifier.classes_[classifier.predict_proba(features).argmax(1)]) == list(labels)


@pytest.mark.parametrize("labels", [[1, 2], ["p", "q"]])
def test_class_weights_and_validation_rows_speak_of_the_users_labels(labels):
    features, y = pd.DataFrame({"a": np.arange(200) // 2 / 7}), pd.Series(labels * 100, name="kind")
    checked = features.assign(kind=y)[::2]
    training = QUICK["training"] | {"class_weight": {labels[0]: 20}, "validation": checked}

    classifier = Classifier(network=dense(), training=training).fit(features, y)

    assert classifier.predict_proba(features)[:, 0].min() > 0.8
    assert classifier.model_.metrics["accuracy"] == 1
