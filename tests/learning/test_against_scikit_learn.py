"""Models that a deployed job trains on scikit-learn's data sets, beside that library's own. `TRIFT` names the binary.

With `-s` it prints each pair of scores.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn import datasets
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench"))
from server import trift_dev
from topics import Topic
from writer import idempotent_producer

TRIFT = Path(os.environ.get("TRIFT", "target/debug/trift")).resolve()
POINTS = 2


class Case:
    """Its rows are in the data set's own order, which for some is by label."""

    def __init__(self, data_set, function, first):
        features, labels = getattr(datasets, f"load_{data_set}")(return_X_y=True)
        self.name, self.function = f"{function}_{data_set}", function
        self.labels = labels >= first if function == "logistic_regression" else labels
        self.features, self.first = features, first if function == "k_means" else "label"
        places = np.arange(len(labels))
        is_split = function != "k_means"
        self.trained, self.tested = train_test_split(places, random_state=0) if is_split else (places, places)
        self.trained, self.columns = np.sort(self.trained), ", ".join(f"f{n}" for n in range(features.shape[1]))

    def table(self, name, options):
        label = "BOOLEAN" if self.function == "logistic_regression" else "DOUBLE"
        columns = f"id INT, label {label}, {self.columns.replace(',', ' DOUBLE,')} DOUBLE, seen AS PROCTIME()"
        return f"CREATE TABLE {name} ({columns}) WITH ({options}, 'format' = 'json');"

    def script(self):
        topics = [self.table(it, f"'connector' = 'kafka', 'topic' = '{self.name}_{it}'") for it in ["train", "test"]]
        return f"""SET 'trift.shards' = '2'; {"".join(topics)}
            CREATE MATERIALIZED VIEW models AS
            SELECT TRAIN_{self.function}({self.first}, {self.columns}) AS m FROM train;
            CREATE MATERIALIZED VIEW scores AS SELECT id, PREDICT(m, {self.columns}) AS score
            FROM test JOIN models FOR SYSTEM_TIME AS OF seen ON TRUE"""

    def send(self, server, topic, places):
        producer = idempotent_producer(server.kafka)
        for place in places:
            row = {f"f{n}": value for n, value in enumerate(self.features[place])}
            row |= {"id": int(place), "label": self.labels[place].item()}
            producer.produce(f"{self.name}_{topic}", json.dumps(row), partition=int(place) % 2)
        assert producer.flush(60) == 0

    def rows(self, server, view):
        return server.request("GET", f"/v1/jobs/{self.name}/views/{view}?fresh=true&limit=5000")["rows"]

    def score(self, predictions):
        """R², the accuracy, or the share of the scaled variance that the clusters explain, in points."""
        truth = self.labels[self.tested]
        if self.function == "linear_regression":
            return 100 * r2_score(truth, predictions)
        if self.function == "logistic_regression":
            return 100 * np.mean((predictions > 0.5) == truth)
        scaled = StandardScaler().fit_transform(self.features)
        within = sum(scaled[predictions == it].var(axis=0).sum() * np.sum(predictions == it) for it in set(predictions))
        return 100 * (1 - within / (scaled**2).sum())

    def peer_score(self):
        like = {"linear_regression": LinearRegression(), "logistic_regression": LogisticRegression(max_iter=1000)}
        peer = make_pipeline(StandardScaler(), like.get(self.function) or KMeans(self.first, n_init=10, random_state=0))
        peer.fit(self.features[self.trained], self.labels[self.trained])
        return self.score(peer.predict(self.features[self.tested]))


CASES = [
    Case("diabetes", "linear_regression", None),
    # The classes from this one on, against the rest.
    *(
        Case(it, "logistic_regression", first)
        for it, first in [("breast_cancer", 1), ("iris", 2), ("wine", 1), ("digits", 5)]
    ),
    *(Case(it, "k_means", count) for it, count in [("breast_cancer", 2), ("iris", 3), ("wine", 3), ("digits", 10)]),
]


@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_model_scores_within_two_points(tmp_path, case, is_killed):
    early, in_flight, late = np.array_split(case.trained, 3)
    with trift_dev(TRIFT, tmp_path) as server:
        for topic in ["train", "test"]:
            Topic(server.kafka, f"{case.name}_{topic}", 2)
        server.request("PUT", f"/v1/jobs/{case.name}", case.script().encode())
        case.send(server, "train", early)
        assert case.rows(server, "models")[0]["m"]["examples"] == len(early)
        case.send(server, "train", in_flight)
        if not is_killed:
            return check(case, server, late, "")
    shutil.rmtree(tmp_path / "data/processor")
    with trift_dev(TRIFT, tmp_path) as server:
        check(case, server, late, ", killed and wiped")


def check(case, server, late, remark):
    case.send(server, "train", late)
    assert case.rows(server, "models")[0]["m"]["examples"] == len(case.trained)
    case.send(server, "test", case.tested)
    predictions = {row["id"]: row["score"] for row in case.rows(server, "scores")}
    own, peers = case.score(np.array([predictions[place] for place in case.tested])), case.peer_score()
    print(f"{case.name}{remark}: {own:.1f}, and scikit-learn {peers:.1f}")
    assert abs(own - peers) <= POINTS
