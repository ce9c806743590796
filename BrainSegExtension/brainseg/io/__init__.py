"""Files in and out: DICOM, images, contours and the output folder."""
