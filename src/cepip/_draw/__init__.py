"""Drawing stored results. A panel is a function of axes and a view."""
