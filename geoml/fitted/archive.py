"""The model file and its companion file of per-sample values.

Each is a ZIP archive of one JSON document and NumPy arrays. Loading runs no code.
"""

import dataclasses
import hashlib
import json
import lzma
import math
import os
import pkgutil
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geoml.errors import InputError, format_option
from geoml.fitted.functions.base import FittedFunction
from geoml.fitted.private_samples import (
    PUBLIC_SUBSTITUTES,
    MissingSamples,
    get_companion_path,
    is_per_sample_field,
)
from geoml.utils.filesystem import PathLike, write_atomically
from geoml.utils.ownership import run_command

FORMAT_VERSION = 2
MAX_ARRAY_BYTES = 2**31
MAX_JSON_BYTES = 2**26

FUNCTION_TYPES = {
    "link": "geoml.fitted.functions.base:InverseLink",
    "sum": "geoml.fitted.functions.base:WeightedSum",
    "subset": "geoml.fitted.functions.base:PredictorSubset",
    "constant": "geoml.fitted.functions.base:ConstantFunction",
    "distribution": "geoml.fitted.uncertainty.distribution:PredictiveDistribution",
    "interval": "geoml.fitted.uncertainty.interval:PredictionInterval",
    "kriging": "geoml.fitted.functions.kriging:SimpleKriging",
    "plus_kriging": "geoml.fitted.functions.kriging:KrigedTrend",
    "covariance": "geoml.fitted.functions.covariance:Covariance",
    "local kriging": "geoml.fitted.functions.local_kriging:LocalKriging",
    "spatial": "geoml.fitted.functions.spatial:SpatialFunction",
    "encoding": "geoml.fitted.functions.encoding:Encoding",
    "linear": "geoml.fitted.functions.linear:LinearFunction",
    "chain": "geoml.fitted.functions.linear:FunctionChain",
    "network": "geoml.fitted.functions.network:NetworkFunction",
    "bootstrap": "geoml.fitted.uncertainty.bootstrap:BootstrapEnsemble",
    "bootstrap interval": "geoml.fitted.uncertainty.bootstrap:BootstrapInterval",
    "similarity": "geoml.fitted.functions.similarity:EnvironmentalSimilarity",
    "nearest": "geoml.fitted.functions.nearest:NearestSampleDistance",
    "trees": "geoml.fitted.trees.ensemble:TreeEnsemble",
    "composition part": "geoml.fitted.functions.composition:CompositionPart",
    "power": "geoml.fitted.functions.allometry:PowerLaw",
    "fang": "geoml.fitted.functions.allometry:FangSystem",
    "clip": "geoml.fitted.uncertainty.limits:ClippedFunction",
    "vslite": "geoml.fitted.functions.vslite:VSLiteFunction",
    "median": "geoml.fitted.trees.median:WeightedMedian",
}
"""The import path of each storable fitted function, by `type_tag`. They are imported on demand."""

_DOCUMENT_NAME = "model.json"
_COMPANION_DOCUMENT_NAME = "samples.json"


@run_command("fit")
def write_archive(record: object, path: PathLike) -> None:
    """Write a dataclass instance recursively. The same `record` always gives the same bytes."""
    companion = _Serializer(None)
    serializer = _Serializer(companion)
    document = {
        "format": "geoml model",
        "version": FORMAT_VERSION,
        "model": serializer.serialize(record),
    }
    with write_atomically(path) as temporary_path:
        if companion.values:
            companion_path = get_companion_path(temporary_path)
            content = {"format": "geoml private samples", "values": companion.values}
            _write_zip(companion_path, _COMPANION_DOCUMENT_NAME, content, companion.arrays, path)
            document["private_samples_sha256"] = _compute_sha256(companion_path)
        _write_zip(temporary_path, _DOCUMENT_NAME, document, serializer.arrays, path)


def _write_zip(
    path: Path, document_name: str, document: object, arrays: list[NDArray], model_path: PathLike
) -> None:
    """Write `document` and `arrays` to `path`. An error names `model_path`."""
    json_bytes = json.dumps(document, ensure_ascii=False).encode()
    _check_size(model_path, len(json_bytes), sum(array.nbytes for array in arrays))
    with zipfile.ZipFile(path, "w") as archive:
        # ZipInfo has a fixed timestamp, which makes the bytes reproducible.
        archive.writestr(zipfile.ZipInfo(document_name), json_bytes, zipfile.ZIP_DEFLATED)
        for index, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{index}.npy"), "w") as member:
                np.save(member, array, allow_pickle=False)


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def can_store(record: object) -> bool:
    """Return whether `record` consists only of types that have a `type_tag`."""
    try:
        _Serializer(None).serialize(record)
    except InputError:
        return False
    return True


def is_model_file(path: PathLike) -> bool:
    """Test whether a path refers to a model file.

    Parameters
    ----------
    path : str or path-like
        The file to test. It need not exist.

    Returns
    -------
    bool
        True if the suffix is ``.geoml``, or the file is a ZIP archive with a model document.
    """
    if os.fspath(path).lower().endswith(".geoml"):
        return True
    return zipfile.is_zipfile(path) and (zipfile.Path(path) / _DOCUMENT_NAME).exists()


def read_archive(
    path: PathLike, record_types: Iterable[Any], validate_record: Callable[[Any], None]
) -> Any:
    """Read the record that `write_archive` wrote.

    Parameters
    ----------
    path : str or path-like
        The model file.
    record_types : iterable of type
        The dataclasses that the file may contain in addition to `FUNCTION_TYPES`.
    validate_record : callable
        Called with the record. Its errors are reported as damage to the file.

    Returns
    -------
    object
        The record.

    Raises
    ------
    InputError
        If the file is missing, damaged, too large or of a newer format version, or the companion
        file belongs to another model.
    """
    types_by_tag = {record_type.type_tag: record_type for record_type in record_types}
    try:
        with ExitStack() as stack:
            archive = stack.enter_context(zipfile.ZipFile(path))
            document = _read_document(archive, _DOCUMENT_NAME, path)
            if document["version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {document['version']}, and this geoml reads up to "
                    f"{FORMAT_VERSION}. Upgrade geoml."
                )
            companion_path = get_companion_path(path)
            deserializer = _Deserializer(archive, types_by_tag, companion_path)
            if (digest := document.get("private_samples_sha256")) and companion_path.is_file():
                _check_companion(companion_path, digest, path)
                companion = stack.enter_context(zipfile.ZipFile(companion_path))
                content = _read_document(companion, _COMPANION_DOCUMENT_NAME, companion_path)
                companion_deserializer = _Deserializer(companion, types_by_tag, companion_path)
                deserializer.private_values = companion_deserializer.deserialize(content["values"])
            record = deserializer.deserialize(document["model"])
        validate_record(record)
    except InputError:
        raise
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror or error}. The model must be a file written by geoml fit or "
            "geoml map."
        ) from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        tokenize.TokenError,
        ArithmeticError,
        AttributeError,
        EOFError,
        LookupError,
        RuntimeError,
        SyntaxError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(
            f"{path} is not a geoml model, or is damaged ({error}). "
            "Use a file written by geoml fit or geoml map, or fit the model again."
        ) from None
    return record


def _read_document(archive: zipfile.ZipFile, document_name: str, path: PathLike) -> Any:
    """Check the unpacked size of `archive`, and parse its JSON document."""
    total_size = sum(member.file_size for member in archive.infolist())
    json_size = archive.getinfo(document_name).file_size
    _check_size(path, json_size, total_size - json_size)
    return json.loads(archive.read(document_name))


def _check_companion(companion_path: Path, expected_digest: str, model_path: PathLike) -> None:
    if _compute_sha256(companion_path) != expected_digest:
        raise InputError(
            f"{companion_path} belongs to another model than {model_path}, or is damaged. Replace "
            "it with the file that was written with this model, or remove it."
        )


def _check_size(path: PathLike, json_size: int, array_size: int) -> None:
    """Raise InputError if `json_size` or `array_size`, in bytes, exceeds its limit."""
    if json_size > MAX_JSON_BYTES or array_size > MAX_ARRAY_BYTES:
        raise InputError(
            f"{path}: the model has {array_size / 2**20:,.0f} MB of arrays and "
            f"{json_size / 2**20:,.0f} MB of text, and the limits are {MAX_ARRAY_BYTES >> 20:,} "
            f"and {MAX_JSON_BYTES >> 20} MB. Fit fewer trees or larger leaves, as with "
            f"{format_option('param', 'min_leaf=10')}."
        )


@dataclasses.dataclass
class _Serializer:
    """Converts values to JSON values, and replaces each array by its index in `arrays`.

    A per-sample field is appended to the `values` of `companion`, if there is one.
    """

    companion: "_Serializer | None"
    arrays: list[NDArray] = dataclasses.field(default_factory=list)
    values: list[Any] = dataclasses.field(default_factory=list)

    def serialize(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            # A shared array is stored once: an interval contains the model's function.
            for index, array in enumerate(self.arrays):
                if array is value:
                    return {"array": index}
            self.arrays.append(value)
            return {"array": len(self.arrays) - 1}
        if isinstance(value, MissingSamples):
            raise InputError(
                f"The model cannot be saved, since its companion file {value.companion_path} is "
                "missing. Copy the model file instead."
            )
        if isinstance(value, FittedFunction) or dataclasses.is_dataclass(value):
            return self._serialize_record(value)
        if isinstance(value, Mapping):
            return {"items": [self.serialize(item) for item in value.items()]}
        if isinstance(value, tuple):
            return [self.serialize(item) for item in value]
        if isinstance(value, list):
            return {"list": [self.serialize(item) for item in value]}
        return value.item() if isinstance(value, np.generic) else value

    def _serialize_record(self, record: Any) -> dict[str, Any]:
        type_tag = _get_type_tag(record)
        fields = {}
        for key, field in _get_fields(type(record)).items():
            value = getattr(record, field.name)
            if self.companion is None or not is_per_sample_field(type_tag, key, field):
                fields[key] = self.serialize(value)
                continue
            fields[key] = {"private": len(self.companion.values)}
            self.companion.values.append(self.companion.serialize(value))
            if compute_substitute := PUBLIC_SUBSTITUTES.get((type_tag, key)):
                fields[key]["substitute"] = self.serialize(compute_substitute(value))
        return {"type": type_tag, "fields": fields}


def _get_fields(record_type: Any) -> "dict[str, dataclasses.Field[Any]]":
    """Map stored keys to fields. A field whose key is not its name declares ``stored_as``."""
    return {
        field.metadata.get("stored_as", field.name): field
        for field in dataclasses.fields(record_type)
        if field.init
    }


def _get_type_tag(value: object) -> str:
    """Return the `type_tag` of the class of `value`, or raise InputError if it has none."""
    # A subclass does not inherit the tag: it would be loaded as its base class.
    type_tag: str | None = vars(type(value)).get("type_tag")
    if type_tag is None:
        raise InputError(
            "This model runs external code to predict, so a model file cannot store it. "
            "Map it from Python with geoml.predict, or fit a built-in model."
        )
    return type_tag


@dataclasses.dataclass
class _Deserializer:
    """Inverts `_Serializer`. `private_values` is None if there is no companion file."""

    archive: zipfile.ZipFile
    types_by_tag: Mapping[str, type]
    companion_path: Path
    private_values: tuple[Any, ...] | None = None
    arrays: dict[int, NDArray] = dataclasses.field(default_factory=dict)

    def deserialize(self, value: Any) -> Any:
        match value:
            case {"array": int(index)}:
                if index not in self.arrays:
                    self.arrays[index] = self._read_array(f"{index}.npy")
                return self.arrays[index]
            case {"private": int(index)} if self.private_values is not None:
                return self.private_values[index]
            case {"private": _, "substitute": substitute}:
                return self.deserialize(substitute)
            case {"type": type_tag, "fields": fields}:
                return self._deserialize_record(type_tag, fields)
            case {"items": items}:
                return dict(self.deserialize(items))
            case {"list": items}:
                return list(self.deserialize(items))
            case list():
                return tuple(self.deserialize(item) for item in value)
        return value

    def _deserialize_record(self, type_tag: str, stored_fields: dict[str, Any]) -> Any:
        record_type = self.types_by_tag.get(type_tag) or pkgutil.resolve_name(
            FUNCTION_TYPES[type_tag]
        )
        if self.private_values is None and any(
            isinstance(item, dict) and item.keys() == {"private"} for item in stored_fields.values()
        ):
            return MissingSamples(str(self.companion_path), is_applicability=type_tag == "nearest")
        fields = _get_fields(record_type)
        return record_type(
            **{fields[key].name: self.deserialize(item) for key, item in stored_fields.items()}
        )

    def _read_array(self, name: str) -> NDArray:
        with self.archive.open(name) as member:
            # NumPy allocates the size that the header declares before it reads any data.
            if np.lib.format.read_magic(member) != (1, 0):
                raise ValueError(f"{name} must have NumPy format version 1.0")
            shape, _, dtype = np.lib.format.read_array_header_1_0(member)
            byte_count = abs(math.prod(shape)) * max(dtype.itemsize, 1)
            if byte_count > self.archive.getinfo(name).file_size:
                raise ValueError(f"{name} is too short for its shape {shape}")
            member.seek(0)
            return np.lib.format.read_array(member, allow_pickle=False)
