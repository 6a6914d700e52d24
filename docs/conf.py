"""Sphinx settings of the manual. Build it with ``sphinx-build docs build/site``."""

from importlib.metadata import version as get_version

from docutils import nodes
from sphinx.addnodes import pending_xref
from sphinx.application import Sphinx

project = "geoml"
release = get_version("geoml")
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_show_copyright = False
html_title = f"geoml {release}"
default_role = "literal"
smartquotes = False  # it would turn the hyphens of an option into a dash
myst_heading_anchors = 4
autodoc_typehints = "none"  # the docstrings give the types, with shapes and units
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False
napoleon_use_param = False  # a type such as "table" is prose, and not a cross-reference
# scikit-learn generates these methods, whose docstrings refer to its own manual.
_REQUEST_METHODS = [f"set_{name}_request" for name in ("fit", "predict", "predict_proba", "score")]
autodoc_default_options = {"exclude-members": ", ".join([*_REQUEST_METHODS, "get_search_space"])}
# Files outside docs/, without their suffix, and the pages of the site that include them.
_PAGES_BY_FILE = {"CHANGELOG": "changelog", "sample_rasters/README": "sample-data"}


def redirect_links(app: Sphinx, doctree: nodes.document) -> None:
    """Point each link to an included file at its page, so that it also works in the repository."""
    for link in doctree.findall(pending_xref):
        for file, page in _PAGES_BY_FILE.items():
            if link["reftarget"].removesuffix(".md").endswith(file):
                link.attributes.update(refdomain="doc", reftarget=page, reftargetid=None)


def setup(app: Sphinx) -> None:
    """Register the handler with Sphinx."""
    app.connect("doctree-read", redirect_links)
