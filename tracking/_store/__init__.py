"""The store on disk: its layout, its catalog of runs, and their files."""
