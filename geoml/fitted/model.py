"""`Model`: a fitted function with the metadata that is required to apply it safely."""

import functools
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.config.commands import ModelPredictOptions, PredictOptions
from geoml.config.keywords import ModelPredictKeywords
from geoml.config.signatures import expose_options
from geoml.core.cell_order import flatten_cells, unflatten_cells
from geoml.core.grid import Grid
from geoml.core.variables import UNKNOWN_CLASS, Predictor, Target, Variable, get_class_codes
from geoml.errors import InputError, format_option
from geoml.fitted.archive import can_store, read_archive, write_archive
from geoml.fitted.classification import get_class_labels, select_class_codes, select_class_labels
from geoml.fitted.functions.base import FittedFunction
from geoml.fitted.functions.spatial import UNKNOWN_POSITION, find_spatial_function
from geoml.fitted.table_positions import (
    compute_cell_points,
    convert_to_model_points,
    read_table_points,
)
from geoml.layers.loading.matching import match_predictors
from geoml.layers.stack import Stack
from geoml.utils.display import DisplayMixin
from geoml.utils.filesystem import PathLike
from geoml.utils.messages import log_warning

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_COORDINATE_COUNT = 3
_CHUNK_SIDE = 512  # rows and columns in a chunk of a lazy prediction


@dataclass(frozen=True, eq=False, repr=False)
class Model(DisplayMixin):
    """A fitted model, as returned by `geoml.fit` and `geoml.load_model`.

    Attributes
    ----------
    name : str
        The label of the model, such as "forest".
    target : Target
        The name, task, units and classes of the target.
    predictors : tuple of Predictor
        The predictors, in the row order of the values that `evaluate` takes.
    function : FittedFunction
        Maps predictor values to outputs in the target's units.
    params : dict
        The estimator's parameters.
    seed : int
        The random seed of the fit.
    sample_count : int
        Number of training samples.
    transform : str or None
        The transform applied to the target before fitting. `function` inverts it.
    summary : dict
        A readable description. All keys are optional: "coefficients" (rows of term, estimate, se
        and p), "statistics" (numbers by name), "tree" (nested nodes of condition, n, value,
        equation and children), "tables" (rows by title), "equation", and "expression" (for the
        QGIS raster calculator).
    scores : dict of str to float
        Pooled out-of-fold scores by metric.
    validation : str
        A description of how the scores were measured.
    threshold : float or None
        For presence, the minimum probability at which a cell counts as occupied.
    auxiliary_functions : dict of str to FittedFunction
        Further functions of the same predictors: "dissimilarity" gives the dissimilarity index,
        "similarity" completes its samples for MESS,
        and "interval", the predictive distribution, the bounds of the prediction interval.
    max_dissimilarity : float or None
        The largest dissimilarity index inside the area of applicability.
    interval_level : float or None
        The nominal coverage of the prediction interval, as a fraction.
    coordinate_crs : str or None
        If set, the CRS (as WKT) of the coordinates that `function` takes after the predictors.
    ignores_position : bool
        Whether every cell is predicted as if far from all samples, without the spatial term.
    """

    type_tag: ClassVar[str] = "model"

    name: str
    target: Target
    predictors: tuple[Predictor, ...]
    function: FittedFunction = field(metadata={"stored_as": "form"})
    params: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    sample_count: int = field(default=0, metadata={"stored_as": "n_samples"})
    transform: str | None = None
    summary: dict[str, Any] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    validation: str = ""
    threshold: float | None = None
    auxiliary_functions: dict[str, FittedFunction] = field(
        default_factory=dict, metadata={"stored_as": "companions"}
    )
    max_dissimilarity: float | None = field(
        default=None, metadata={"stored_as": "applicable_up_to"}
    )
    interval_level: float | None = None
    coordinate_crs: str | None = field(default=None, metadata={"stored_as": "positions"})
    ignores_position: bool = False

    @property
    def predictor_names(self) -> list[str]:
        """The names of the predictors."""
        return [predictor.name for predictor in self.predictors]

    @property
    def is_savable(self) -> bool:
        """Whether `save` can write the model. It cannot if the model runs an external estimator."""
        return can_store(self)

    def append_coordinates(self, values: NDArray, x: NDArray, y: NDArray, crs: Any) -> NDArray:
        """Append the coordinate rows that a model with a `coordinate_crs` takes.

        Parameters
        ----------
        values : ndarray of shape (n_predictors, n_points)
            Predictor values.
        x, y : ndarray of shape (n_points,)
            Point coordinates.
        crs : CRS-like
            The CRS of `x` and `y`.

        Returns
        -------
        ndarray of shape (n_predictors + 3, n_points)
            The coordinates are in metres. The third is 0 if `coordinate_crs` is true to scale.
        """
        if self.ignores_position:
            return np.concatenate([values, np.full((_COORDINATE_COUNT, len(x)), UNKNOWN_POSITION)])
        return np.concatenate([values, convert_to_model_points(x, y, crs, self.coordinate_crs)])

    def apply_krige_option(self, krige: str | None) -> "Model":
        """Return the model that the option ``krige`` of a prediction selects.

        Parameters
        ----------
        krige : {"yes", "no", None}
            "no" omits the spatial term, and "yes" requires one.

        Returns
        -------
        Model

        Raises
        ------
        InputError
            If `krige` is "yes" and the model has no spatial term.
        """
        if krige == "yes" and not self.coordinate_crs:
            raise InputError(
                f"The model {self.name} has no spatial term. Omit {format_option('krige')}, or "
                "pass it when fitting."
            )
        return self if krige is None else replace(self, ignores_position=krige == "no")

    def append_cell_coordinates(self, values: NDArray, grid: Grid, window: Window) -> NDArray:
        """Append the coordinates of a window's cell centers, if the model takes coordinates.

        Parameters
        ----------
        values : ndarray of shape (n_predictors, n_cells)
            Predictor values of the window, in the order of `flatten_cells`.
        grid : Grid
            The full grid.
        window : Window
            The window of `grid`.

        Returns
        -------
        ndarray
            The input of `evaluate`: `values` itself if the model has no `coordinate_crs`.
        """
        if not self.coordinate_crs:
            return values
        inputs = np.empty((len(values) + _COORDINATE_COUNT, values.shape[1]))
        inputs[: len(values)] = values
        if self.ignores_position:
            inputs[len(values) :] = UNKNOWN_POSITION
        else:
            inputs[len(values) :] = compute_cell_points(grid, window, self.coordinate_crs)
        return inputs

    def get_unknown_class_mask(self, values: NDArray) -> NDArray:
        """Find the cells with a class that did not occur in the training samples.

        Parameters
        ----------
        values : ndarray of shape (n_predictors, n_cells)
            Predictor values.

        Returns
        -------
        ndarray of bool, shape (n_cells,)
        """
        rows = [row for row, predictor in enumerate(self.predictors) if predictor.kind == "class"]
        return (values[rows] == UNKNOWN_CLASS).any(axis=0)

    def evaluate(
        self, values: NDArray, *, function: FittedFunction | None = None, fill_unknown: bool = False
    ) -> NDArray:
        """Evaluate the model on an array of predictor values.

        Parameters
        ----------
        values : ndarray of shape (n_predictors, n_cells)
            Predictor values, with class indices for categorical predictors and NaN for missing
            values. A model with a `coordinate_crs` takes three more rows.
        function : FittedFunction, optional
            An auxiliary function to evaluate instead of the model's `function`.
        fill_unknown : bool
            Whether a cell with an unknown class gets the prediction that cross-validation would
            make for it, instead of NaN.

        Returns
        -------
        ndarray of shape (n_outputs, n_cells)
            NaN for each cell with a missing value.
        """
        function = function or self.function
        is_valid = np.isfinite(values).all(axis=0)
        if not fill_unknown:
            is_valid &= ~self.get_unknown_class_mask(values)
        if is_valid.size and is_valid.all():
            return function(values)
        # If no cell is valid, evaluate one all-zero cell to get the output count and dtype.
        valid_outputs = function(
            values.compress(is_valid, axis=1) if is_valid.any() else np.zeros((len(values), 1))
        )
        outputs = np.full((len(valid_outputs), len(is_valid)), np.nan, valid_outputs.dtype)
        for row, valid_row in zip(outputs, valid_outputs, strict=True):  # faster than one 2-D mask
            row[is_valid] = valid_row
        return outputs

    @expose_options(ModelPredictOptions)
    def predict(self, source: Any, **options: Unpack[ModelPredictKeywords]) -> Any:
        """Predict the numeric value, the probability of presence, or the class.

        Parameters
        ----------
        source : layers, stack or table
            The predictors, which are matched by name.

        Returns
        -------
        xarray.DataArray or pandas.Series
            For layers, a lazy float32 array with dimensions ([year,] y, x), in which a class is
            its code. For a table, one value per row, in which a class is its label.
        """
        parsed_options = ModelPredictOptions.from_mapping(options)
        return _predict_source(self, source, parsed_options, return_probabilities=False)

    @expose_options(ModelPredictOptions)
    def predict_proba(self, source: Any, **options: Unpack[ModelPredictKeywords]) -> Any:
        """Predict the probability of each class.

        Parameters
        ----------
        source : layers, stack or table
            The predictors, which are matched by name.

        Returns
        -------
        xarray.DataArray or pandas.DataFrame
            For layers, a lazy float32 array with dimensions (class, [year,] y, x). For a table,
            one column per class.

        Raises
        ------
        InputError
            If the target is numeric.
        """
        if self.target.task == "regression":
            raise InputError(
                f'The target "{self.target.name}" is numeric, and has no probabilities. '
                "Use predict."
            )
        parsed_options = ModelPredictOptions.from_mapping(options)
        return _predict_source(self, source, parsed_options, return_probabilities=True)

    def save(self, path: PathLike) -> None:
        """Write the model file, which contains data and no code.

        Everything per sample goes in a companion file, named by appending ``.private-samples``.

        Parameters
        ----------
        path : str or path-like
            The output file, by convention with the suffix ``.geoml``.

        Raises
        ------
        InputError
            If the model runs an external estimator, or exceeds the size limits of the format.
        """
        write_archive(self, path)

    def __repr__(self) -> str:
        predictor_names = ", ".join(self.predictor_names)
        return f"<geoml model {self.name}: {self.target.name} from {predictor_names}>"


def load_model(path: PathLike) -> Model:
    """Read a model file. No code from the file is executed.

    The companion file is read if it is beside the model. Without it, only the area of
    applicability and a spatial term are unavailable.

    Parameters
    ----------
    path : str or path-like
        A file written by `Model.save`, ``geoml fit`` or ``geoml map``.

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If the file is missing, damaged, too large or of a newer format version, or the companion
        file belongs to another model.
    """
    return read_archive(path, (Model, Target, Predictor), _validate_model)


def _validate_model(model: Model) -> None:
    """Raise ValueError if a function of `model` is inconsistent with its predictors."""
    input_count = len(model.predictors) + (_COORDINATE_COUNT if model.coordinate_crs else 0)
    for function in (model.function, *model.auxiliary_functions.values()):
        function.validate(input_count)


def read_table_values(
    model: Model,
    table: "pd.DataFrame",
    source_name: str,
    options: ModelPredictOptions | PredictOptions,
) -> NDArray:
    """Read the input of `Model.evaluate` from a table, and warn about unusable rows.

    Parameters
    ----------
    model : Model
        The model whose predictors are read.
    table : pandas.DataFrame
        A table with one column per predictor.
    source_name : str
        The name of the table in messages.
    options : ModelPredictOptions or PredictOptions
        The trusted predictors, and the coordinate columns and CRS.

    Returns
    -------
    ndarray of shape (n_predictors, n_rows)
        Followed by three coordinate rows if the model takes coordinates.

    Raises
    ------
    InputError
        If a predictor column is missing, or the coordinates are invalid.
    """
    from geoml.samples.table_matching import read_predictor_values

    values = read_predictor_values(table, model.predictors, source_name, options.trust)
    if model.coordinate_crs:
        points = np.full((_COORDINATE_COUNT, len(table)), UNKNOWN_POSITION)
        if not model.ignores_position:
            spatial_function = find_spatial_function(model.function)
            points = read_table_points(
                table, source_name, options, model.coordinate_crs, spatial_function
            )
        values = np.concatenate([values, points])
    missing_mask = ~np.isfinite(values).all(axis=0)
    unknown_mask = model.get_unknown_class_mask(values) & ~missing_mask
    for mask, reason in (
        (missing_mask, "lack a predictor"),
        (unknown_mask, "have a class that no sample had"),
    ):
        if mask.any():
            log_warning(f"{source_name}: {mask.sum():,} of {len(table):,} rows {reason}.")
    return values


def _predict_source(
    model: Model, source: Any, options: ModelPredictOptions, *, return_probabilities: bool
) -> "xr.DataArray | pd.Series | pd.DataFrame":
    """Predict from a table or from layers."""
    from geoml.io.tables.reader import is_table

    model = model.apply_krige_option(options.krige)
    if is_table(source):
        return _predict_table(model, source, options, return_probabilities)
    stack = match_predictors(model.predictors, source, options)
    return _predict_stack(model, stack, options.fill_unknown, return_probabilities)


def _predict_table(
    model: Model,
    source: "pd.DataFrame | PathLike",
    options: ModelPredictOptions,
    return_probabilities: bool,
) -> "pd.Series | pd.DataFrame":
    """Predict each row of the table `source`, keeping its index."""
    import pandas as pd

    from geoml.io.tables.reader import get_source_name, read_table

    table = read_table(source)
    index = source.index if isinstance(source, pd.DataFrame) else table.index
    values = read_table_values(model, table, get_source_name(source), options)
    outputs = model.evaluate(values, fill_unknown=options.fill_unknown)
    if return_probabilities:
        return pd.DataFrame(outputs.T, index, get_class_labels(model.target))
    if model.target.task == "classification":
        return pd.Series(select_class_labels(model.target, outputs), index, name="prediction")
    return pd.Series(outputs[-1], index, name="prediction")


def _predict_chunk(
    model: Model,
    stack: Stack,
    fill_unknown: bool,
    return_probabilities: bool,
    block_info: Any = None,
) -> NDArray:
    """Predict the (class, 1, y, x) chunk that Dask identifies in `block_info`."""
    _, (year_index, _), rows, columns = block_info[None]["array-location"]
    window = Window.from_slices(rows, columns)
    year = stack.years[year_index] if stack.years else None
    values = flatten_cells(stack.read(window, year=year))
    values = model.append_cell_coordinates(values, stack.grid, window)
    outputs = model.evaluate(values, fill_unknown=fill_unknown)
    if return_probabilities:
        bands = outputs
    elif model.target.task == "classification":
        bands = select_class_codes(model.target, outputs)[0][None]
    else:
        bands = outputs[-1:]
    bands = bands.astype(np.float32, copy=False)
    return unflatten_cells(bands, (window.height, window.width))[:, None]


def _predict_stack(
    model: Model, stack: Stack, fill_unknown: bool, return_probabilities: bool
) -> "xr.DataArray":
    """Return the prediction for `stack` as a georeferenced, Dask-backed array."""
    import uuid

    import dask.array
    import xarray as xr

    from geoml.layers.backends.dataset import create_cf_attributes, create_grid_coordinates

    target = model.target
    labels = get_class_labels(target) if return_probabilities else [""]
    shape = len(labels), len(stack.years or [0]), *stack.grid.shape
    lazy_values = dask.array.map_blocks(
        functools.partial(_predict_chunk, model, stack, fill_unknown, return_probabilities),
        chunks=dask.array.core.normalize_chunks((-1, 1, _CHUNK_SIDE, _CHUNK_SIDE), shape),
        meta=np.empty((0, 0, 0, 0), np.float32),
        name=f"geoml-predict-{uuid.uuid4().hex}",
    )
    array = xr.DataArray(lazy_values, {"class": labels}, ("class", "year", "y", "x"), target.name)
    if not return_probabilities:
        array = array.isel({"class": 0}, drop=True)
    array = array.assign_coords(year=list(stack.years)) if stack.years else array.isel(year=0)
    array = array.assign_coords(create_grid_coordinates(stack.grid).coords)
    if target.task == "classification" and not return_probabilities:
        variable = Variable(target.name, "class", labels=get_class_codes(target))
    else:
        variable = Variable(target.name, units=target.units)
    array.attrs = create_cf_attributes(variable)
    return array.rio.write_crs(stack.grid.crs).rio.write_nodata(np.nan)
