from .errors import GeomlError as GeomlError
from .errors import InputError as InputError
from .messages import quiet as quiet
from .models.file import load_model as load_model
from .models.model import Model as Model
from .samples.sampling import sample as sample
