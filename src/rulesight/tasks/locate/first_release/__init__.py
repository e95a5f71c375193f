"""The networks and the search of the first release, with which its runs still predict. Nothing here is trained."""
