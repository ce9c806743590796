"""Reading and writing DICOM.

What a run on image files passes through imports pydicom only inside its functions, since that
import would take a fifteenth of the run.
"""
