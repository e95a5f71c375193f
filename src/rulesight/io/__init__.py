"""Files in, and files out. The rooms, each of which imports only earlier ones, are `formats`, `images`, `listing`,
`photos`, `exchange` and `report`.
"""
