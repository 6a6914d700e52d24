"""The mapping benchmark's inputs and models, created once and cached in a directory."""

import multiprocessing
import pickle
import shutil
import subprocess
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mapping_inputs as inputs
import pandas as pd

if TYPE_CHECKING:
    from geoml.core.variables import Task

TREE_COUNT = 200
TASKS: "dict[str, Task]" = {"number": "regression", "present": "presence", "kind": "classification"}
TERRA_COMMAND = ("Rscript", str(Path(__file__).with_name("mapping_terra.R")))


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a new process, since a timed child inherits its parent's peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def list_layer_files(directory: Path) -> list[str]:
    """Return a directory's layer files, in the order of the forests' columns."""
    return [str(next(directory.glob(f"{name}.[tv][ir][ft]"))) for name in inputs.LAYER_NAMES]


def create_sklearn_forest(target: str, tree_count: int = TREE_COUNT) -> Any:
    """Return the unfitted forest of the benchmark."""
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    forest_class = RandomForestRegressor if target == "number" else RandomForestClassifier
    return forest_class(tree_count, max_features=4, min_samples_split=6, random_state=0)


@dataclass(frozen=True)
class InputCache:
    """Cached files by name. Delete the directory after a change to a library or the inputs."""

    directory: Path

    def get_or_create(self, name: str, write: Callable[..., None], *arguments: Any) -> Path:
        """Return a cached file, or a directory if `name` has no suffix. `write` creates it."""
        path = self.directory / name
        if not path.exists():
            partial_path = self.directory / f"partial-{name}"
            if not path.suffix:
                shutil.rmtree(partial_path, ignore_errors=True)
                partial_path.mkdir(parents=True)
            run_in_subprocess(write, partial_path, *arguments)
            if (companion := Path(f"{partial_path}.private-samples")).exists():
                companion.rename(f"{path}.private-samples")
            partial_path.rename(path)
        return path

    def get_landscape(self, texture: str, side: int) -> Path:
        """Return a directory of layers and samples."""
        return self.get_or_create(f"{texture}{side}", inputs.write_landscape, texture, side)

    def get_variant(self, source_directory: Path, variant: str) -> Path:
        """Return a copy of a landscape in another storage format or CRS."""
        return self.get_or_create(
            f"{source_directory.name}-{variant}", inputs.write_variant, source_directory, variant
        )

    def get_mosaic(self, source_directory: Path, row_repeats: int, column_repeats: int) -> Path:
        """Return a landscape of tiled copies of another."""
        name = f"{source_directory.name}-{row_repeats}x{column_repeats}"
        return self.get_or_create(
            name, inputs.write_mosaic, source_directory, row_repeats, column_repeats
        )

    def get_sklearn_forest(self, source_directory: Path, target: str) -> Path:
        """Return the path of a pickled scikit-learn forest."""
        return self.get_or_create(
            f"{source_directory.name}-{target}.pickle", _fit_forest, source_directory, target
        )

    def get_model(self, source_directory: Path, target: str, model: str) -> Path:
        """Return the path of a geoml model. "converted" has the scikit-learn forest's trees."""
        name = f"{source_directory.name}-{target}-{model}.geoml"
        if model == "converted":
            return self.get_or_create(
                name,
                _convert_forest,
                source_directory,
                target,
                self.get_sklearn_forest(source_directory, target),
            )
        return self.get_or_create(name, _fit_model, source_directory, target, model)

    def get_ranger_forest(self, source_directory: Path) -> Path:
        """Return the path of a saved ranger forest."""
        return self.get_or_create(f"{source_directory.name}.rds", _fit_ranger, source_directory)


def _fit_forest(path: Path, source_directory: Path, target: str) -> None:
    """Fit and pickle the scikit-learn forest."""
    samples = pd.read_csv(source_directory / "samples.csv")
    forest = create_sklearn_forest(target).fit(
        samples[list(inputs.LAYER_NAMES)].to_numpy(), samples[target]
    )
    path.write_bytes(pickle.dumps(forest))


def _fit_geoml_model(source_directory: Path, target: str, **options: Any) -> Any:
    """Fit a geoml model without validation."""
    import geoml
    from geoml.utils.messages import quiet

    options |= {"target": target, "task": TASKS[target], "crs": inputs.CRS, "folds": "none"}
    with quiet():
        return geoml.fit(
            source_directory / "samples.csv", list_layer_files(source_directory), **options
        )


def _fit_model(path: Path, source_directory: Path, target: str, model: str) -> None:
    """Fit and save a built-in model."""
    params = {"trees": TREE_COUNT, "mtry": 4, "min_split": 6} if model == "forest" else None
    _fit_geoml_model(
        source_directory, target, model=model, param=params, categorical=inputs.CLASS_LAYERS
    ).save(path)


def _convert_forest(path: Path, source_directory: Path, target: str, forest_path: Path) -> None:
    """Save the pickled forest as a model. Like the peers, it treats class codes as numeric."""
    from geoml.fitted.functions.encoding import Encoding
    from geoml.fitted.trees.ensemble import TreeEnsemble

    model = _fit_geoml_model(
        source_directory, target, model="forest", param={"trees": 1}, numeric=inputs.CLASS_LAYERS
    )
    encoding = Encoding.from_columns(
        [(model.predictor_names.index(name), None) for name in inputs.LAYER_NAMES]
    )
    trees = [member.tree_ for member in pickle.loads(forest_path.read_bytes())]
    replace(model, function=TreeEnsemble.from_sklearn(encoding, trees)).save(path)


def _fit_ranger(path: Path, source_directory: Path) -> None:
    """Fit and save the ranger forest."""
    subprocess.run(
        [
            *TERRA_COMMAND,
            "fit",
            source_directory / "samples.csv",
            path,
            *list_layer_files(source_directory),
        ],
        check=True,
    )
