"""Class labels from category names, raster attribute tables and Esri ``.vat.dbf`` files."""

from pathlib import Path
from xml.etree import ElementTree

from rasterio.io import DatasetReader

from geoml.errors import InputError

# The preferred label fields of a raster attribute table, and GDAL's codes for its fields.
_LABEL_FIELDS = ("class", "classname", "class_name", "name", "label", "category", "description")
_USAGE_NAME = "2"
_USAGE_VALUE = "5"
_TYPE_STRING = "2"


def read_class_labels(dataset: DatasetReader) -> dict[int, dict[int, str]]:
    """Read the class labels of a raster.

    Parameters
    ----------
    dataset : rasterio.io.DatasetReader

    Returns
    -------
    dict of int to dict of int to str
        The labels, by band number and code.
    """
    import rasterio.shutil

    # Rasterio has no API for the labels, but a VRT copy lists them.
    with rasterio.MemoryFile(ext="vrt") as vrt_file:
        rasterio.shutil.copy(dataset, vrt_file.name, driver="VRT")
        root = ElementTree.fromstring(vrt_file.read().decode(errors="replace"))
    labels_by_band = {}
    for band_number, band in enumerate(root.findall("VRTRasterBand"), 1):
        categories = enumerate(band.iterfind("*/Category"))
        labels = {code: category.text for code, category in categories if category.text}
        labels_by_band[band_number] = labels or _read_attribute_table_labels(band)
    table_path = Path(f"{dataset.name}.vat.dbf")
    if not labels_by_band.get(1) and "://" not in dataset.name and table_path.is_file():
        labels_by_band[1] = _read_esri_labels(table_path)
    return labels_by_band


def _is_label_field(name: str) -> bool:
    """Return whether a lowercase field name, such as ``label3``, denotes labels."""
    return name.rstrip("0123456789") in _LABEL_FIELDS


def _read_esri_labels(path: Path) -> dict[int, str]:
    """Return the labels in a value attribute table. One with only numeric fields has none."""
    import pyogrio

    try:
        table = pyogrio.read_dataframe(path, read_geometry=False).rename(columns=str.lower)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError):
        raise InputError(f"{path} is damaged. Obtain a new copy, or remove it.") from None
    names = [name for name in table if table[name].dtype.kind == "O"]
    if "value" not in table or not names:
        return {}
    name = min(names, key=lambda name: not _is_label_field(name))
    rows = table[["value", name]].dropna().to_numpy()
    return {int(code): str(label) for code, label in rows}


def _read_attribute_table_labels(band: ElementTree.Element) -> dict[int, str]:
    """Return the labels in a band's raster attribute table, by code."""
    fields = list(band.iterfind("*/FieldDefn"))
    names = [field.findtext("Name", "").lower() for field in fields]
    usages = [field.findtext("Usage") for field in fields]
    text_indices = [i for i, field in enumerate(fields) if field.findtext("Type") == _TYPE_STRING]
    if not text_indices:
        return {}
    label_index = min(
        text_indices, key=lambda i: (usages[i] != _USAGE_NAME, not _is_label_field(names[i]))
    )
    code_index = next(
        (i for i, name in enumerate(names) if usages[i] == _USAGE_VALUE or name == "value"), None
    )
    rows = [[cell.text or "" for cell in row] for row in band.iterfind("*/Row")]
    return {
        row_index if code_index is None else int(float(row[code_index])): row[label_index]
        for row_index, row in enumerate(rows)
        if row[label_index]
    }
