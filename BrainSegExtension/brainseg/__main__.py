from brainseg.cli import run

run()
