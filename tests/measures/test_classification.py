import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.calibration import calibration_curve

from covmonai.measures.classification import class_statistics, classifier_statistics, positive_class
from covmonai.measures.intervals import estimate

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
random_cases = given(st.integers(0, 999), st.integers(1, 40), st.integers(2, 4), st.integers(1, 4))


def make(seed, cases, classes, present):
    """Truth with at most ``present`` classes, probabilities full of ties, and a resample's weights."""
    random = np.random.default_rng(seed)
    votes = random.integers(1, 5, (cases, classes))
    return (
        random.integers(min(present, classes), size=cases),
        votes / votes.sum(1, keepdims=True),
        random.integers(1, 4, cases),
    )


def values(statistics, weights):
    return {name: statistic.compute(weights[None] * 1.0)[0] for name, statistic in statistics.items()}


@random_cases
@example(0, 1, 2, 1)
@example(0, 9, 3, 1)
def test_each_class_matches_scikit_learn(seed, cases, classes, present):
    truth, probabilities, weights = make(seed, cases, classes, present)
    for index in range(classes):
        actual, called, scores = truth == index, probabilities.argmax(1) == index, probabilities[:, index]
        options = {"sample_weight": weights, "zero_division": np.nan}
        both = 0 < actual.sum() < cases
        expected = {
            "sensitivity": metrics.recall_score(actual, called, **options),
            "specificity": metrics.recall_score(~actual, ~called, **options),
            "precision": metrics.precision_score(actual, called, **options),
            "f1": metrics.f1_score(actual, called, **options),
            "auc": metrics.roc_auc_score(actual, scores, sample_weight=weights),
            "average_precision": metrics.average_precision_score(actual, scores, sample_weight=weights)
            if both
            else np.nan,
        }
        assert values(class_statistics(truth, probabilities, index), weights) == pytest.approx(expected, nan_ok=True)


@random_cases
@example(0, 9, 3, 1)
def test_the_whole_matches_scikit_learn(seed, cases, classes, present):
    truth, probabilities, weights = make(seed, cases, classes, present)
    found, called = values(classifier_statistics(truth, probabilities, None), weights), probabilities.argmax(1)
    weighed, labels = {"sample_weight": weights}, np.unique(truth)
    macro = metrics.precision_recall_fscore_support(truth, called, labels=labels, average="macro", **weighed)
    assert [found["precision"], found["sensitivity"], found["f1"]] == pytest.approx(macro[:3])
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(truth, called, **weighed))
    brier = metrics.brier_score_loss(truth, probabilities, labels=range(classes), scale_by_half=True, **weighed)
    assert found["brier"] == pytest.approx(brier)
    if len(labels) > 1:
        assert found["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(truth, called, **weighed))
    if len(labels) == classes > 2:
        assert found["auc"] == pytest.approx(metrics.roc_auc_score(truth, probabilities, multi_class="ovr", **weighed))


@random_cases
def test_every_interval_holds_its_value_within_0_and_1(seed, cases, classes, present):
    truth, probabilities, patients = make(seed, cases, classes, present)
    found = estimate(classifier_statistics(truth, probabilities, None, np.arange(cases) % 2), patients)
    assert all(-1e-9 <= low <= value <= high <= 1 + 1e-9 for value, low, high in found.values())
    assert ("auc" in found) == (len(set(truth)) > 1)


def test_calibration_error_is_the_gap_of_scikit_learns_curve():
    random = np.random.default_rng(0)
    truth, probabilities = random.integers(3, size=200), random.dirichlet([1, 1, 1], 200)
    observed, stated = calibration_curve(probabilities.argmax(1) == truth, probabilities.max(1), n_bins=10)
    counts = np.histogram(probabilities.max(1), 10, (0, 1))[0]
    found = values(classifier_statistics(truth, probabilities, None), np.ones(200))
    assert found["calibration_error"] == pytest.approx(np.average(abs(observed - stated), weights=counts[counts > 0]))


def test_a_model_that_knows_only_the_source_is_at_chance_within_it():
    sources = np.repeat(["adults", "children"], 100)
    truth = np.repeat([1, 0, 1, 0], [90, 10, 0, 100])
    probabilities = np.where(sources[:, None] == "adults", [0.1, 0.9], [0.9, 0.1])
    found = values(classifier_statistics(truth, probabilities, 1, sources), np.ones(200))
    assert (found["accuracy"], found["majority_baseline"], found["auc_within_source"]) == (0.95, 0.55, 0.5)
    assert found["auc"] == pytest.approx(1 - 5 / 110)
    assert found["balanced_accuracy"] > 0.95 and found["balanced_accuracy_within_source"] == 0.5


@pytest.mark.parametrize(
    ("disease", "other"),
    [
        ("CT_COVID", "CT_NonCOVID"),
        ("COVID-19", "No Finding"),
        ("covid", "pneumonia"),
        ("abnormal", "normal"),
        ("positive", "negative"),
        ("COVID-19 positive", "COVID-19 negative"),
        ("1", "0"),
        ("yes", "no"),
    ],
)
def test_the_disease_is_the_positive_class_in_either_order(disease, other):
    assert (positive_class([disease, other]), positive_class([other, disease])) == (0, 1)


@random_cases
def test_balanced_accuracy_within_source_matches_scikit_learn(seed, cases, classes, present):
    truth, probabilities, weights = make(seed, cases, classes, present)
    pure = np.arange(cases) % 3 == 0
    truth[pure] = 0
    found = values(classifier_statistics(truth, probabilities, None, np.where(pure, "pure", "mixed")), weights)
    if len(set(truth[~pure])) > 1:
        called = probabilities[~pure].argmax(1)
        expected = metrics.balanced_accuracy_score(truth[~pure], called, sample_weight=weights[~pure])
        assert found["balanced_accuracy_within_source"] == pytest.approx(expected)
    else:
        assert "balanced_accuracy_within_source" not in found
