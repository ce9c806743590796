"""Many cases, as people keep them: folders, DICOM exports, a manifest, BraTS or nnU-Net."""
