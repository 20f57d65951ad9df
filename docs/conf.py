"""Builds the manual as a site: `python -m sphinx docs build/site`."""

project = "saddlemix"
extensions = ["myst_parser"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 3
html_theme = "furo"
html_show_copyright = False
