"""Finding, reading and writing DICOM objects."""
