"""Files in, and files out. The rooms, each of which imports only earlier ones, are `formats`, `images`, `exchange`,
`drawings`, `listing`, `photos` and `report`.
"""
