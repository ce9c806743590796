"""BrainSeg as a DICOM node: exams arrive, are contoured, and go on to the planning system."""
