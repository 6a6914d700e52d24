"""Describe the training samples and their out-of-fold predictions, with classes by name."""

import re
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geoml.report.components.formatting import format_count, format_label_with_units
from geoml.samples.training_data import TrainingData

if TYPE_CHECKING:
    from geoml.validation.result import Validation

# Matches a fold description that is a noun phrase, such as "5 random folds.", not a sentence.
_NOUN_PHRASE = re.compile(r"\d+ (\w+ )?(folds|draws|sets)\b")


def get_observed_values(data: TrainingData) -> NDArray:
    """Return the observed target values.

    Parameters
    ----------
    data : TrainingData
        The training samples.

    Returns
    -------
    ndarray of shape (n_samples,)
        Class names for classification, otherwise `data.y`.
    """
    if data.target.task == "classification":
        return np.array(data.target.classes, object)[data.y]
    return data.y


def format_sample_count(data: TrainingData) -> str:
    """Format the number of samples, counting any background points separately."""
    if not data.has_background:
        return format_count(len(data), "sample")
    presence_count = int(data.y.sum())
    background = format_count(len(data) - presence_count, "background point")
    return f"{format_count(presence_count, 'presence')} with {background}"


def describe_dropped_samples(data: TrainingData) -> str:
    """Return a sentence on how many input samples were used. Background points do not count."""
    used_count = int(data.y.sum()) if data.has_background else len(data)
    dropped_count = len(data.dropped)
    if not dropped_count:
        return f"All {format_count(used_count, 'sample')} were used."
    total = format_count(used_count + dropped_count, "sample")
    return f"Of {total}, {used_count:,} were used and {dropped_count:,} dropped."


def get_class_names(data: TrainingData) -> tuple[str, ...]:
    """Return the display names of the target's classes.

    Parameters
    ----------
    data : TrainingData
        Samples of a classification or presence target.

    Returns
    -------
    tuple of str
        Indexed by the values of `data.y`.
    """
    if data.target.task == "classification":
        return data.target.classes
    return "background" if data.has_background else "absent", "present"


def describe_mapped_quantity(data: TrainingData) -> str:
    """Return the name of the predicted quantity, such as "probability of oak"."""
    if data.target.task != "presence":
        return format_label_with_units(data.target.name, data.target.units)
    return f"{'suitability for' if data.has_background else 'probability of'} {data.target.name}"


def has_test_samples(validation: "Validation | None") -> bool:
    """Return whether any sample has an out-of-fold prediction."""
    return validation is not None and bool(np.isfinite(validation.outputs).any())


def describe_fold_scheme(validation: "Validation") -> str:
    """Return the fold description, punctuated to follow an unfinished sentence on testing."""
    description = validation.folds.description
    return f", in {description}" if _NOUN_PHRASE.match(description) else f". {description}"


def create_out_of_fold_table(validation: "Validation") -> pd.DataFrame:
    """Tabulate each sample's out-of-fold prediction.

    Parameters
    ----------
    validation : Validation
        The validation of one model.

    Returns
    -------
    pandas.DataFrame
        One row per sample, with "observed", "predicted", then "correct" and "confidence" for
        classification or "residual" (predicted minus observed) otherwise, and the 1-based "fold".
        Predictions are averaged over repeats, and the fold is that of the first repeat. A sample
        that was never held out has only its observed value.
    """
    data = validation.data
    outputs = validation.outputs
    table = pd.DataFrame({"observed": get_observed_values(data)})
    is_tested = np.isfinite(outputs[0])
    if data.target.task == "classification":
        class_indices = outputs.argmax(axis=0)
        class_names = np.array(data.target.classes, object)[class_indices]
        table["predicted"] = pd.Series(class_names).where(is_tested)
        table["correct"] = pd.Series(class_indices == data.y, dtype="Int32").where(is_tested)
        table["confidence"] = outputs.max(axis=0)
    else:
        table["predicted"] = outputs[-1]
        table["residual"] = outputs[-1] - data.y
    fold_labels = validation.folds.labels
    table["fold"] = pd.Series(fold_labels + 1, dtype="Int32").where(fold_labels >= 0)
    return table
