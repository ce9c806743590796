"""Stand-ins for the parts of the Slicer desktop that the slicer-core wheel lacks, and no more."""
