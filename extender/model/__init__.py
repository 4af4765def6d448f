"""Quantities, pods, nodes, cards, events and refusals, as compact immutable records."""
