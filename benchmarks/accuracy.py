"""Mean per-label accuracy of the shipped models and their peers, on the four test sets.

python -m benchmarks.accuracy DATA [MODEL...]
"""

import sys
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from benchmarks import sets
from benchmarks.peers import RATE_HZ, Mn04, Yamnet
from benchmarks.timing import print_table
from edge_sc import Classifier
from recipes.vocabulary import find_audioset_columns


def compute_label_accuracies(predictions, clips):
    true_labels = np.array([label for _, label in clips])
    return {
        label: 100 * np.mean(np.array(predictions)[true_labels == label] == label)
        for label in np.unique(true_labels).tolist()
    }


def compute_mean_accuracy(predictions, clips):
    return float(np.mean(list(compute_label_accuracies(predictions, clips).values())))


def find_best_label(result):
    return max(result.scores, key=result.scores.get)


def predict_labels(classifier, clips):
    return [find_best_label(classifier.classify_clip(samples, RATE_HZ)) for samples, _ in clips]


def fit_head(embed, training, validation):
    """Class-balanced logistic regression on frozen embeddings, its penalty chosen on the validation clips."""
    labels, classes, counts = np.unique([label for _, label in training], return_inverse=True, return_counts=True)
    features = np.array([embed(samples) for samples, _ in training])
    validation_features = np.array([embed(samples) for samples, _ in validation])
    mean = features.mean(axis=0)
    deviation = features.std(axis=0) + 0.1 * features.std(axis=0).mean()
    features = ((features - mean) / deviation).astype(np.float32)
    targets = np.eye(len(labels))[classes] / counts[classes, None] / len(labels)

    def fit_with_penalty(penalty):
        def compute_loss(flat_weights):
            weights = flat_weights.reshape(-1, len(labels))
            log_scores = log_softmax(features @ weights.astype(np.float32), axis=1)
            errors = np.exp(log_scores) * targets.sum(axis=1, keepdims=True) - targets
            gradient = features.T @ errors.astype(np.float32) + 2 * penalty * weights
            return -(targets * log_scores).sum() + penalty * flat_weights @ flat_weights, gradient.ravel()

        initial_weights = np.zeros(features.shape[1] * len(labels))
        weights = minimize(compute_loss, initial_weights, jac=True, method="L-BFGS-B", options={"maxiter": 100}).x
        return lambda rows: labels[((rows - mean) / deviation @ weights.reshape(-1, len(labels))).argmax(axis=1)]

    head = max(
        map(fit_with_penalty, (1e-3, 1e-2, 1e-1)),
        key=lambda head: compute_mean_accuracy(head(validation_features), validation),
    )
    return lambda clips: head(np.array([embed(samples) for samples, _ in clips]))


def create_peer_predictors(data_directory):
    yamnet = Yamnet(data_directory, embeddings=True)
    mn04 = Mn04(data_directory)
    columns = find_audioset_columns(data_directory, yamnet.labels)

    def predict_without_training(samples):
        scores = yamnet(samples)[0].mean(axis=0)
        return max(columns, key=lambda label: scores[columns[label]].max())

    training = sets.read_clips(data_directory, "train")
    validation = sets.read_clips(data_directory, "validation")
    return {
        "YAMNet, out of the box": lambda clips: [predict_without_training(samples) for samples, _ in clips],
        "YAMNet, head trained on our data": fit_head(lambda x: yamnet(x)[1].mean(axis=0), training, validation),
        "mn04, head trained on our data": fit_head(lambda x: mn04(x)[1].mean(axis=0), training, validation),
    }


def measure_model(model, test_sets):
    """Cells of `accuracy_percent (reported_percent)`. Also prints the labels that score under 70%."""
    classifier = Classifier(model)
    cells = []
    for name, clips in test_sets.items():
        results = [classifier.classify_clip(samples, RATE_HZ) for samples, _ in clips]
        best_labels = list(map(find_best_label, results))
        reported_percent = compute_mean_accuracy([result.label for result in results], clips)
        cells.append(f"{compute_mean_accuracy(best_labels, clips):.1f} ({reported_percent:.1f})")
        accuracies = compute_label_accuracies(best_labels, clips)
        low_accuracies = {label: round(percent) for label, percent in accuracies.items() if percent < 70}
        print(f"{model}, {name.lower()}, labels under 70%: {low_accuracies}", flush=True)
    return cells


def main(data_directory, models):
    unseen = sets.read_clips(data_directory)
    test_sets = {
        "Unseen clips": unseen,
        "Unseen microphones": sets.simulate_microphones(data_directory, unseen),
        "Field": sets.read_field_clips(data_directory),
        "8 kHz": sets.simulate_narrowband(unseen),
    }

    def measure_rows():
        for model in models:
            yield [model, *measure_model(model, test_sets)]
        for name, predict in create_peer_predictors(data_directory).items():
            yield [name, *(f"{compute_mean_accuracy(predict(clips), clips):.1f}" for clips in test_sets.values())]

    print_table(["", *(f"{name} ({len(clips)})" for name, clips in test_sets.items())], measure_rows())


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["light", "default"])
