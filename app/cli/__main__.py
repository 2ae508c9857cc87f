from epochal.app.cli import main

main(prog_name="epochal")
