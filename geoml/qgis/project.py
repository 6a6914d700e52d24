"""The QGIS project of a run: grouped and styled layers, with relative paths."""

import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element

from rasterio.crs import CRS

from geoml.core.band import RasterKind, WrittenRaster
from geoml.io.styles.colors import ColorRamp
from geoml.io.styles.qml import (
    QGIS_VERSION,
    create_band_renderer,
    create_overlay_renderer,
    create_shared_ramps,
    create_xml_element,
    get_name_without_year,
    serialize_xml,
)
from geoml.qgis.samples_layer import YEAR_FIELD, read_layer_styles
from geoml.report.components.formatting import format_label_with_units
from geoml.utils.filesystem import PathLike, write_atomically

_SCENARIO_GROUP_KINDS = (
    RasterKind.PREDICTION,
    RasterKind.CHANGE,
    RasterKind.GAIN_LOSS,
    RasterKind.APPLICABILITY,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class _ProjectLayer:
    """A layer of the project. It is temporal if it has a fixed `year` or a year field."""

    name: str
    source: str
    crs: CRS
    style: Element
    is_visible: bool = False
    year: int | None = None
    provider: str = "gdal"
    has_year_field: bool = False


@dataclass(frozen=True, eq=False)
class _LayerGroup:
    """A group in the layer tree. Its first child is drawn on top."""

    name: str
    children: "list[_TreeNode]" = field(default_factory=list)
    is_visible: bool = False


_TreeNode = _ProjectLayer | _LayerGroup


def write_project(
    path: PathLike,
    rasters: Sequence[WrittenRaster],
    samples: Path | None = None,
    zones: tuple[Path, CRS] | None = None,
    zone_style: tuple[str, Element] | None = None,
) -> None:
    """Write a QGIS project that shows the main raster, its applicability overlay and the samples.

    Every other band is a hidden layer. Bands with years follow the temporal controller. Paths are
    relative to the project, so its directory can be moved.

    Parameters
    ----------
    path : path-like
        The ``.qgz`` file.
    rasters : sequence of WrittenRaster
        The rasters. The main one is the first that has no "inside" band. Without rasters,
        `samples` is required, and sets the view.
    samples : Path, optional
        A GeoPackage. Each of its stored styles becomes a layer.
    zones : tuple of Path and CRS, optional
        A GeoPackage of polygons, which are drawn as outlines, and its CRS.
    zone_style : tuple of str and Element, optional
        The name and the renderer of a second layer of `zones`, which fills them.
    """
    path = Path(path)
    has_years = any(band.year is not None for raster in rasters for band in raster.bands)
    groups = [_create_sample_group(samples, path.parent, has_years)] if samples else []
    if zones:
        groups.append(_create_zone_group(*zones, path.parent, zone_style))
    if rasters:
        groups += _create_raster_groups(rasters, path.parent)
    layer_ids: dict[_ProjectLayer, str] = {}
    tree_elements = [_create_tree_element(group, layer_ids) for group in groups if group.children]
    layer_elements = [_create_layer_element(*item) for item in layer_ids.items()]
    if rasters:
        view_crs, bounds = rasters[0].grid.crs, rasters[0].grid.bounds
    else:
        assert samples is not None, "A project needs rasters or samples."
        view_crs, bounds = _read_point_extent(samples)
    crs = _create_crs_element(view_crs)
    extent = _compute_view_extent(bounds)
    canvas = create_xml_element(
        "mapcanvas",
        create_xml_element("extent", *(create_xml_element(*item) for item in extent.items())),
        create_xml_element("destinationsrs", crs),
        name="theMapCanvas",
    )
    properties = create_xml_element(
        "properties",
        create_xml_element(
            "SpatialRefSys", create_xml_element("ProjectionsEnabled", 1, type="int")
        ),
        create_xml_element("Paths", create_xml_element("Absolute", "false", type="bool")),
    )
    default_extent = create_xml_element("DefaultViewExtent", crs, **extent)
    root = create_xml_element(
        "qgis",
        create_xml_element("projectCrs", crs),
        create_xml_element("layer-tree-group", *tree_elements),
        canvas,
        create_xml_element("projectlayers", *layer_elements),
        properties,
        create_xml_element("ProjectViewSettings", default_extent),
        version=QGIS_VERSION,
    )
    if years := [layer.year for layer in layer_ids if layer.year is not None]:
        time_range = _create_date_range_element(
            "TemporalRange", f"{min(years):04}-01-01", f"{max(years):04}-12-31"
        )
        root.append(
            create_xml_element(
                "ProjectTimeSettings", time_range, timeStepUnit="y", timeStep=1, frameRate=1
            )
        )
        # With the controller off, QGIS would draw all years on top of each other.
        navigation_mode = create_xml_element("NavigationMode", 1, type="int")
        properties.append(create_xml_element("TemporalControllerWidget", navigation_mode))
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        member = zipfile.ZipInfo(f"{path.stem}.qgs")
        archive.writestr(member, serialize_xml(root), zipfile.ZIP_DEFLATED)


def _format_relative_path(file: Path, project_directory: Path) -> str:
    """Return `file` relative to the project. A file outside it is assumed to be moved into it."""
    file, directory = file.resolve(), project_directory.resolve()
    return f"./{file.relative_to(directory).as_posix() if directory in file.parents else file.name}"


def _create_sample_group(samples: Path, project_directory: Path, has_years: bool) -> _LayerGroup:
    """Return a group with a layer for each style in `samples`. Only the first is visible."""
    path = _format_relative_path(samples, project_directory)
    styles = list(read_layer_styles(samples))
    layers: list[_TreeNode] = [
        _ProjectLayer(
            name=style.name,
            source=f"{path}|layername={style.layer_name}",
            crs=style.crs,
            style=style.renderer,
            is_visible=index == 0,
            provider="ogr",
            has_year_field=has_years and style.has_year_field,
        )
        for index, style in enumerate(styles)
    ]
    return _LayerGroup(styles[0].layer_name.capitalize(), layers, is_visible=True)


def _read_point_extent(samples: Path) -> tuple[CRS, tuple[float, float, float, float]]:
    """Return the CRS of the points in `samples`, and their bounds with room for the markers."""
    import pyogrio

    style = next(read_layer_styles(samples))
    layer_info = pyogrio.read_info(samples, layer=style.layer_name, force_total_bounds=True)
    west, south, east, north = map(float, layer_info["total_bounds"])
    margin = 0.1 * max(east - west, north - south) or (0.1 if style.crs.is_geographic else 10_000)
    return style.crs, (west - margin, south - margin, east + margin, north + margin)


def _create_zone_group(
    zones: Path, crs: CRS, project_directory: Path, style: tuple[str, Element] | None
) -> _LayerGroup:
    """Return a group with the outlines of the polygons in `zones`."""
    properties = {"style": "no", "outline_color": "35,35,35,255", "outline_width": "0.4"}
    options = (
        create_xml_element("Option", name=name, value=value, type="QString")
        for name, value in properties.items()
    )
    fill = create_xml_element("layer", create_xml_element("Option", *options, type="Map"))
    fill.set("class", "SimpleFill")
    symbols = create_xml_element(
        "symbols", create_xml_element("symbol", fill, name="0", type="fill")
    )
    layer = _ProjectLayer(
        name="zones",
        source=_format_relative_path(zones, project_directory),
        crs=crs,
        style=create_xml_element("renderer-v2", symbols, type="singleSymbol"),
        is_visible=True,
        provider="ogr",
    )
    fills = [replace(layer, name=style[0], style=style[1], is_visible=False)] if style else []
    return _LayerGroup("Zones", [layer, *fills], is_visible=True)


def _create_raster_groups(
    rasters: Sequence[WrittenRaster], project_directory: Path
) -> list[_LayerGroup]:
    """Return the groups of the scenarios, the overlays, the other maps and the main map."""
    overlay_group = _LayerGroup("Applicability", is_visible=True)
    main_group = _LayerGroup("Map", is_visible=True)
    other_group = _LayerGroup("More maps", is_visible=True)
    directory_groups = {".": other_group}
    scenario_groups = {
        raster.scenario: _LayerGroup(raster.scenario[:1].upper() + raster.scenario[1:])
        for raster in rasters
        if raster.scenario and raster.kind == RasterKind.PREDICTION and raster.target is None
    }
    ensemble_groups = {r.scenario: _LayerGroup(str(r.scenario)) for r in rasters if r.spec.member}
    scenario_groups |= {group.name: group for group in ensemble_groups.values()}
    main_raster = next((r for r in rasters if all(b.role != "inside" for b in r.bands)), rasters[0])
    for raster, ramps in zip(rasters, create_shared_ramps(rasters), strict=True):
        source = _format_relative_path(raster.path, project_directory)
        maps, overlays = _create_band_nodes(raster, ramps, source)
        scenario_group = scenario_groups.get(raster.scenario or "")
        if raster.scenario in ensemble_groups:
            _add_ensemble_layers(ensemble_groups[raster.scenario], raster, maps)
            continue
        if scenario_group and raster.target is None and raster.kind in _SCENARIO_GROUP_KINDS:
            if raster.kind == RasterKind.PREDICTION:
                maps[0] = replace(maps[0], is_visible=True)
            scenario_group.children[:0] = [*(replace(o, is_visible=True) for o in overlays), *maps]
            continue
        subdirectory = str(PurePosixPath(source).parent)
        if subdirectory not in directory_groups:
            directory_groups[subdirectory] = _LayerGroup(subdirectory, is_visible=True)
            other_group.children.append(directory_groups[subdirectory])
        siblings = directory_groups[subdirectory].children
        if raster is not main_raster and len(maps) == 1:
            siblings.append(replace(maps[0], name=_qualify_layer_name(maps[0].name, raster)))
        elif maps:
            maps[0] = replace(maps[0], is_visible=True)
            if raster is main_raster:
                main_group.children.extend(maps)
            else:
                siblings.append(_LayerGroup(raster.path.stem, maps))
        for overlay in overlays:
            overlay_group.children.append(replace(overlay, is_visible=not overlay_group.children))
    # Each group is above the main map, so that one checkbox displays it.
    return [*scenario_groups.values(), overlay_group, other_group, main_group]


def _add_ensemble_layers(group: _LayerGroup, raster: WrittenRaster, maps: list[_TreeNode]) -> None:
    """Add `maps` to an ensemble's group, or to a target's subgroup. Only a mean is checked."""
    if raster.target is not None:
        subgroups = (node for node in group.children if isinstance(node, _LayerGroup))
        if not (subgroup := next((node for node in subgroups if node.name == raster.target), None)):
            subgroup = _LayerGroup(raster.target)
            group.children.append(subgroup)
        group = subgroup
    if raster.kind == RasterKind.PREDICTION and not raster.spec.member:
        maps = [replace(maps[0], is_visible=True)]
    # The mean is below the other layers, so that one checkbox displays any of them.
    mean_count = sum(node.is_visible for node in group.children)
    index = len(group.children) - mean_count
    group.children[index:index] = maps


def _qualify_layer_name(name: str, raster: WrittenRaster) -> str:
    """Prefix `name` with the words of the file name, unless it contains them all."""
    words = re.findall(r"[^\W_]+", raster.path.stem)
    return name if all(word in name for word in words) else f"{' '.join(words)}: {name}"


def _create_band_nodes(
    raster: WrittenRaster, ramps: Sequence[ColorRamp], source: str
) -> tuple[list[_TreeNode], list[_TreeNode]]:
    """Return the maps and the overlays of `raster`: a layer per band, or a group of its years."""
    maps: list[_TreeNode] = []
    overlays: list[_TreeNode] = []
    year_groups: dict[tuple[str, str], _LayerGroup] = {}
    for band_number, (band, ramp) in enumerate(zip(raster.bands, ramps, strict=True), 1):
        if band.role == "inside":
            nodes = overlays
            style = create_overlay_renderer(band_number)
            band_name = "outside"
            node_name = f"outside {raster.path.stem.replace('_', ' ')}"
        else:
            nodes = maps
            style = create_band_renderer(raster, band_number, ramp)
            band_name = node_name = format_label_with_units(get_name_without_year(band), band.units)
        layer = _ProjectLayer(name=node_name, source=source, crs=raster.grid.crs, style=style)
        if band.year is None:
            nodes.append(layer)
            continue
        if (key := (band_name, band.role)) not in year_groups:
            year_groups[key] = _LayerGroup(node_name or raster.path.stem)
            nodes.append(year_groups[key])
        layer_name = f"{band_name} {band.year}".strip()
        year_groups[key].children.append(
            replace(layer, name=layer_name, is_visible=True, year=band.year)
        )
    return maps, overlays


def _create_tree_element(node: _TreeNode, layer_ids: dict[_ProjectLayer, str]) -> Element:
    """Return the layer tree element of `node`, and add each of its layers to `layer_ids`."""
    first = node.children[0] if isinstance(node, _LayerGroup) and node.children else node
    is_yearly = isinstance(first, _ProjectLayer) and first.year is not None
    attributes = {
        "name": node.name,
        "checked": "Qt::Checked" if node.is_visible else "Qt::Unchecked",
        "expanded": int(node.is_visible and not is_yearly),
    }
    if isinstance(node, _LayerGroup):
        children = (_create_tree_element(child, layer_ids) for child in node.children)
        return create_xml_element("layer-tree-group", *children, **attributes)
    layer_ids[node] = f"geoml_layer_{len(layer_ids) + 1:05}"
    return create_xml_element("layer-tree-layer", id=layer_ids[node], **attributes)


def _create_layer_element(layer: _ProjectLayer, layer_id: str) -> Element:
    """Return the ``maplayer`` element of `layer`."""
    element = create_xml_element(
        "maplayer",
        create_xml_element("id", layer_id),
        create_xml_element("layername", layer.name),
        create_xml_element("datasource", layer.source),
        create_xml_element("provider", layer.provider),
        create_xml_element("srs", _create_crs_element(layer.crs)),
        layer.style,
        type="raster" if layer.provider == "gdal" else "vector",
    )
    # The ranges omit January 1 and December 31, because QGIS 3.22 also draws a layer in the frame
    # that ends where the layer's range begins.
    if layer.year is not None:
        fixed_range = _create_date_range_element(
            "fixedRange", f"{layer.year:04}-01-02", f"{layer.year:04}-12-30"
        )
        element.append(create_xml_element("temporal", fixed_range, enabled=1, mode=0))
    elif layer.has_year_field:
        temporal = create_xml_element(
            "temporal",
            enabled=1,
            mode=4,
            startExpression=f'make_date("{YEAR_FIELD}", 1, 2)',
            endExpression=f'make_date("{YEAR_FIELD}", 12, 30)',
        )
        element.append(temporal)
    return element


def _create_date_range_element(tag: str, first_date: str, last_date: str) -> Element:
    """Return an element for the inclusive range between two ISO dates."""
    start = create_xml_element("start", f"{first_date}T00:00:00Z")
    end = create_xml_element("end", f"{last_date}T23:59:59Z")
    return create_xml_element(tag, start, end)


def _create_crs_element(crs: CRS) -> Element:
    """Return a ``spatialrefsys`` element, with the authority code if `crs` exactly matches one."""
    children = [create_xml_element("wkt", crs.to_wkt(version="WKT2_2019"))]
    if authority := crs.to_authority(confidence_threshold=100):
        children.append(create_xml_element("authid", ":".join(authority)))
    return create_xml_element("spatialrefsys", *children)


def _compute_view_extent(bounds: tuple[float, float, float, float]) -> dict[str, float]:
    """Return `bounds` with a margin of 3%, under the names that QGIS uses."""
    west, south, east, north = bounds
    margin = 0.03 * min(east - west, north - south)
    return {
        "xmin": west - margin,
        "ymin": south - margin,
        "xmax": east + margin,
        "ymax": north + margin,
    }
