"""Diagrams of graphs: layout by Graphviz, SVG output, and PDF and PNG through Matplotlib."""

from analysis.plots.diagram import path_diagram

__all__ = ["path_diagram"]
