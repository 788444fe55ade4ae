"""From DICOM files to cases and scans: pydicom parses, imagecodecs decodes, and the decisions are made here."""
