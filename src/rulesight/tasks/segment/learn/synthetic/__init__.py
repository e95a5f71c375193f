"""A recipe enters, and images or stacks with known truth leave, through `images`.

In the `painter`, `layouts` places objects, one of the `looks/` paints them with the `brush`, and the `camera` adds its
faults. Layouts take outlines from `shapes`, places from `scatter` and `tiling`, and noise from `textures`. `stream`
feeds the pretraining.
"""
