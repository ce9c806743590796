"""What a user asks for, from start to end. The command, Python and Slicer all call these."""
