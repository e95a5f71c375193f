"""A recipe enters, and images with known truth leave, through `images`.

The `painter` makes 2D ones: `layouts` places objects, one of the `looks/` paints them with the `brush`, and the
`camera` adds its faults. `stacks/` paints in 3D. Both take outlines from `shapes`, places from `scatter` and `tiling`,
and noise from `textures`. `collage` pastes the user's own objects against each other.
"""
