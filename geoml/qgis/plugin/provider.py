"""Registration of the algorithms in the Processing toolbox."""

from qgis.core import QgsApplication, QgsProcessingProvider

from .algorithms import CommandAlgorithm
from .schema import read_algorithm_schemas


class Provider(QgsProcessingProvider):
    """The geoml group in the Processing toolbox."""

    def id(self) -> str:
        return "geoml"

    def name(self) -> str:
        return "geoml"

    def loadAlgorithms(self) -> None:
        for schema in read_algorithm_schemas():
            self.addAlgorithm(CommandAlgorithm(schema))

    def supportedOutputRasterLayerExtensions(self) -> list[str]:
        return ["tif", "tiff"]


class Plugin:
    """Registers the provider, in the desktop application and in ``qgis_process``."""

    def initProcessing(self) -> None:
        self.provider = Provider()
        QgsApplication.processingRegistry().addProvider(self.provider)

    def initGui(self) -> None:
        self.initProcessing()

    def unload(self) -> None:
        QgsApplication.processingRegistry().removeProvider(self.provider)
