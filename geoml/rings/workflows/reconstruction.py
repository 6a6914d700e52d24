"""`geoml rings reconstruct`, and its steps for the climate of one location."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np

from geoml.config.signatures import expose_options
from geoml.errors import InputError, format_list
from geoml.models.base.protocol import get_capabilities
from geoml.report.components.formatting import format_label_with_units, format_percent
from geoml.rings.chronologies import proxies
from geoml.rings.chronologies.misdating import get_dating_faults
from geoml.rings.climate.series import ClimateSource, read_climate
from geoml.rings.keywords import ReconstructKeywords
from geoml.rings.options.reconstruction import ReconstructOptions
from geoml.rings.reconstruction.calibration import Calibration
from geoml.rings.reconstruction.error_model import describe_errors
from geoml.rings.reconstruction.nests import reconstruct_nests
from geoml.rings.reconstruction.verification import format_verification_table
from geoml.rings.workflows.inputs import list_input_files
from geoml.rings.workflows.reconstruction_inputs import read_site_inputs
from geoml.rings.workflows.reconstruction_result import Reconstruction
from geoml.utils.filesystem import PathLike, stage_directory, write_csv
from geoml.utils.messages import capture_messages, log_warning
from geoml.validation.comparison import Comparison
from geoml.validation.result import Validation
from geoml.workflows.steps.outputs import save_model_or_warn
from geoml.workflows.steps.training import train_model

if TYPE_CHECKING:
    from geoml.rings.workflows.field import FieldResult


@expose_options(ReconstructOptions)
def reconstruct(
    chronology: proxies.ChronologySource,
    climate: ClimateSource = None,
    output: PathLike | None = None,
    **options: Unpack[ReconstructKeywords],
) -> "Reconstruction | FieldResult":
    """Reconstruct climate at one location, or in each cell of a grid from a network of sites.

    Parameters
    ----------
    chronology : path, pandas.DataFrame, pandas.Series or Chronology, or a list or dict of them
        Ring widths (``.rwl``), a ``.crn`` file, the result of `chronology`, or a table of proxies
        by year, which may also contain the target. Several sites produce one nested series or, with
        ``sites=`` and a climate grid, maps.
    climate : path, pandas or xarray object, or a list or dict of them, optional
        A table by year; or a station table or grid, which is aggregated over ``season=``.
    output : path, optional
        A directory for the tables, the model and the report. It is required for maps.
    **options
        The options of ``geoml rings reconstruct``, such as `target` (the climate variable),
        `season` (as in "jun-aug", or "search"), `scale_variance`, `models` and `folds`.

    Returns
    -------
    Reconstruction or FieldResult
        The reconstructed series of one location, or the rasters of a network.

    Raises
    ------
    InputError
        If the target is ambiguous, or has under 10 years (20 for maps) in common with the proxies.

    Examples
    --------
    >>> past = geoml.rings.reconstruct(
    ...     "rings/cove.rwl", "station.csv", target="tmp", season="jun-aug"
    ... )  # doctest: +SKIP
    >>> past.table["prediction"]  # doctest: +SKIP
    """
    config = ReconstructOptions.from_mapping(options)
    with capture_messages() as notes:
        climate_inputs = read_climate(climate)
        sites = proxies.read_network_tables(chronology, config)
        inputs = list_input_files(chronology, climate_inputs, config)
        if climate_inputs.other_layers:
            raise InputError(
                f"{climate_inputs.other_layers[0].source} has no months or days. "
                "A climate grid must be monthly or daily."
            )
        if len(sites) > 1 and climate_inputs.grids and config.at is None:
            from geoml.rings.workflows.field import reconstruct_field

            return reconstruct_field(sites, climate_inputs, output, inputs, config, notes)
        config.reject_unused("one site", "reach", "years", "like", "resolution", "bounds", "mask")
        calibration = Calibration(read_site_inputs(sites, climate_inputs, config), config)
        result = _reconstruct_series(calibration)
        if output is not None:
            with stage_directory(output, inputs) as directory:
                _write_tables_and_model(result, directory)
                _write_report(result, calibration, directory, notes)
    return result


def _reconstruct_series(calibration: Calibration) -> Reconstruction:
    """Compare the models on the calibration years, and predict all years with the best."""
    comparison = calibration.compare_models()
    training = train_model(calibration.data, None, calibration.fit_options, comparison=comparison)
    if not training.validation.has_skill:
        log_warning(
            f"No method could be shown to predict {training.model.target.name}. "
            "Do not rely on this reconstruction."
        )
    table, nests, verification = reconstruct_nests(calibration, training.validation, training.model)
    return Reconstruction(
        table=table,
        model=training.model,
        comparison=comparison,
        nests=nests,
        verification=verification,
        season=calibration.season,
        search_p_value=calibration.search_p_value,
        misdated_series=get_dating_faults(calibration.inputs.sites),
    )


def _write_tables_and_model(result: Reconstruction, directory: Path) -> None:
    comparison = result.comparison
    predictions = comparison.predictions
    years = np.asarray(comparison.data.years)[predictions["row"]].astype(int)
    predictions = predictions.assign(row=years).rename(columns={"row": "year"})
    write_csv(result.table.reset_index(), directory / "reconstruction.csv")
    write_csv(result.verification, directory / "verification.csv")
    write_csv(result.nests, directory / "nests.csv")
    write_csv(comparison.scores, directory / "scores.csv")
    write_csv(predictions, directory / "predictions.csv")
    save_model_or_warn(result.model, directory, "model.geoml")


def _find_alternative_model_tree(comparison: Comparison) -> Validation | None:
    """Return the validation of the best model tree, unless it is the best model overall."""
    for name in comparison.candidates:
        validation = comparison.validations[name]
        if get_capabilities(validation.estimator).is_model_tree:
            return None if name == comparison.best else validation
    return None


def _write_report(
    result: Reconstruction, calibration: Calibration, directory: Path, notes: list[str]
) -> None:
    from geoml.report.components.blocks import FigureBlock, ReportBlock, Section, TableBlock
    from geoml.report.components.html import write_report
    from geoml.report.sections.model import create_model_sections
    from geoml.report.sections.validation import (
        create_comparison_sections,
        create_validation_sections,
    )
    from geoml.report.text.methods import create_methods_section, describe_validation
    from geoml.report.text.scores import rename_metric_columns

    model = result.model
    data = calibration.data
    validation = result.comparison.validations[result.comparison.best]
    caption = (
        f"By {model.name}, fitted to all {len(data)} calibration years. The band is the "
        f"{format_percent(calibration.options.level)} interval. It widens where trees are few, and "
        "with the distance from the calibration years."
    )
    blocks: list[ReportBlock] = [
        FigureBlock(result.plot(), caption),
        TableBlock(
            format_verification_table(result.verification.iloc[:2]),
            f"Split calibration and verification of {model.name}. RE and CE above 0 show skill.",
        ),
        TableBlock(
            rename_metric_columns(result.methods), "Pooled over the held-out years of each repeat."
        ),
    ]
    if len(result.nests) > 1:
        nests = result.nests.astype({"first_year": str, "last_year": str})
        nests["has_skill"] = np.where(nests["has_skill"], "yes", "no")
        nests = nests.rename(columns=lambda name: name.replace("_", " "))
        blocks.append(TableBlock(rename_metric_columns(nests), "The nests, scored out of fold."))
    sections = [
        Section("Reconstruction", blocks),
        *create_comparison_sections(result.comparison),
        *create_validation_sections(validation),
        *create_model_sections(model, data, validation.importance),
    ]
    if (tree := _find_alternative_model_tree(result.comparison)) is not None:
        tree_sections = create_model_sections(tree.to_model(), data)
        sections.append(replace(tree_sections[-1], title="The model tree"))
    methods = (
        f"We predicted {model.target.name} from {format_list(model.predictor_names)} over "
        f"{len(data)} years, and compared {format_list(result.methods['model'].unique())} on the "
        f"same folds. {describe_validation(validation)} "
        "The best model was also fitted to each half of the years and verified on the other. "
        f"{describe_errors(calibration.options.scale_variance)}"
    )
    sections.append(create_methods_section(methods, seed=model.seed, notes=notes))
    title = f"Reconstruction of {format_label_with_units(model.target.name, model.target.units)}"
    write_report(directory / "report.html", title, result.summary_lines, sections)
