"""Sphinx settings. The build needs no network."""

from importlib.metadata import version as installed

from cepip._docs import METHOD_SECTIONS

project = "cepip"
author = "The cepip developers"
release = installed("cepip")

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
exclude_patterns = ["_build", "**.ipynb_checkpoints"]
default_role = "literal"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
napoleon_use_rtype = False
napoleon_custom_sections = [
    ("Returns", "notes_style"),  # they describe slots in prose, not a type
    *((heading, "params_style") for heading in METHOD_SECTIONS.values()),
]
myst_enable_extensions = ["dollarmath", "deflist"]
myst_heading_anchors = 3
nb_execution_mode = "force"
nb_execution_timeout = 300
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_output_stderr = "remove"
html_theme = "sphinx_book_theme"
html_title = "cepip"
