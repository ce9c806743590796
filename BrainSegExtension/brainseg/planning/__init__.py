"""What a plan adds to a tumour: margins, barriers, targets and organs at risk."""
