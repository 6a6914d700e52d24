"""Options are parsed the same way, and reported in the caller's spelling, in every front end."""

import inspect
import pydoc
import tomllib

import numpy as np
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

import geoml
from geoml.config.base import get_option_specs
from geoml.config.commands import (
    CompareOptions,
    FitOptions,
    MapOptions,
    ModelPredictOptions,
    PredictOptions,
)
from geoml.config.groups.inputs import LayerOptions, SampleOptions
from geoml.config.groups.outputs import ZonalOptions
from geoml.ecology.options import IndicatorOptions
from geoml.forestry.options import TaperOptions, VolumeOptions
from geoml.rings.options.chronology import ChronologyOptions
from geoml.rings.options.crossdating import CrossdateOptions
from geoml.rings.options.growth import GrowthOptions
from geoml.rings.options.growth_indices import BasalAreaOptions, PointerOptions, ResilienceOptions
from geoml.rings.options.reading import ReadOptions
from geoml.rings.options.reconstruction import ReconstructOptions
from geoml.rings.options.response import ResponseOptions
from geoml.survey.options import AssessOptions, DesignOptions

GROUPS = {
    geoml.assess: AssessOptions,
    geoml.design: DesignOptions,
    geoml.fit: FitOptions,
    geoml.compare: CompareOptions,
    geoml.make_map: MapOptions,
    geoml.predict: PredictOptions,
    geoml.stack: LayerOptions,
    geoml.sample: SampleOptions,
    geoml.zonal: ZonalOptions,
    geoml.indicators: IndicatorOptions,
    geoml.stem_volume: VolumeOptions,
    geoml.stem_taper: TaperOptions,
    geoml.Model.predict: ModelPredictOptions,
    geoml.Model.predict_proba: ModelPredictOptions,
    geoml.rings.read: ReadOptions,
    geoml.rings.crossdate: CrossdateOptions,
    geoml.rings.bai: BasalAreaOptions,
    geoml.rings.pointer: PointerOptions,
    geoml.rings.resilience: ResilienceOptions,
    geoml.rings.chronology: ChronologyOptions,
    geoml.rings.response: ResponseOptions,
    geoml.rings.reconstruct: ReconstructOptions,
    geoml.rings.growth: GrowthOptions,
}
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
VALUES = SCALARS | st.lists(SCALARS, max_size=4) | st.dictionaries(SCALARS, SCALARS, max_size=2)


@pytest.mark.parametrize("function", GROUPS, ids=lambda function: function.__name__)
def test_help_lists_every_keyword(function):
    names = set(get_option_specs(GROUPS[function]))
    assert names <= set(inspect.signature(function).parameters)
    page = pydoc.render_doc(function, renderer=pydoc.plaintext)
    assert [name for name in names if f"{name} : " not in page] == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("tune", "no"),
        ("workers", 1.5),
        ("seed", "1"),
        ("seed", None),
        ("seed", True),
        ("level", "0.9"),
        ("level", 1),
        ("radius", float("nan")),
        ("weights", np.ones(3)),
        ("model", None),
        ("columns", [0]),
        ("krige", "always"),
        ("bounds", (0, 1, 2)),
        ("background", "buffer"),
        ("target", np.ones(3)),
    ],
)
def test_invalid_value_raises_with_the_python_keyword(landscape, name, value):
    with pytest.raises(geoml.InputError, match=f"^{name}= must be") as error:
        geoml.fit(landscape.samples, landscape.layers, **{"target": "growth", name: value})
    assert "--" not in str(error.value)


def test_error_uses_the_spelling_of_the_command_line_and_of_a_run_file(landscape, tmp_path, cli):
    arguments = ["map", landscape.samples, *landscape.layers, "-o", tmp_path / "out"]
    error = cli(*arguments, "--background-size", 3, status=2).err
    assert "--background-size must be an integer from 10 to 1,000,000, got 3." in error
    (tmp_path / "job.toml").write_text('samples = "a.csv"\nlayers = "b.tif"\nbackground_size = 3')
    assert "job.toml: background_size must be" in cli("run", tmp_path / "job.toml", status=2).err


def test_numpy_scalars_are_accepted():
    options = FitOptions(seed=np.int64(3), tune=np.True_, level=np.float32(0.75))
    assert (options.seed, options.tune, options.level) == (3, True, 0.75)
    assert (type(options.seed), type(options.tune)) == (int, bool)


def test_flag_that_equals_its_default_still_counts(landscape, tmp_path, cli):
    flags = ["--target", "growth", "--model", "auto", "--folds", "kfold:2", "-o", tmp_path / "out"]
    output = cli("compare", landscape.samples, landscape.layers[0], *flags).out
    assert "auto" in output
    assert "gbm" not in output


@pytest.mark.parametrize("group", dict.fromkeys(GROUPS.values()), ids=lambda group: group.__name__)
@settings(max_examples=40)
@given(value=VALUES)
def test_any_value_is_parsed_idempotently_or_raises_input_error(group, value):
    for name, spec in get_option_specs(group).items():
        try:
            parsed = spec.parse(value, name)
        except geoml.InputError:
            continue
        assert repr(spec.parse(parsed, name)) == repr(parsed), name


def test_serialized_options_parse_to_the_same_values(tmp_path):
    options = MapOptions(
        resolution="2km",
        bounds="1,2,3,4",
        years="1990-1992,2000",
        background="buffer:50km",
        thin=500,
        folds="oldest:10%+kfold:5x2",
        models={"mine": "glm"},
        param=["trees=5", "mtry=none"],
        scenario=["depth=15"],
        krige=True,
    )
    document = tomllib.loads(tomli_w.dumps(options.serialize(str(tmp_path))))
    assert MapOptions.from_mapping(document) == options
    assert options.years == (1990, 1991, 1992, 2000)
    assert (options.resolution.value, options.background.radius.value) == (2000, 50_000)
    assert options.param == {"trees": 5, "mtry": None}
